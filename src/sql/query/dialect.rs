//! Readies a user's SQL for polars.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::limits::{self, keyword};
use crate::model::error::{Error, Result};

pub struct PreparedSql {
    /// With quotes around the store's column names that SQL also has as keywords.
    pub sql: String,
    /// The names that its WITH clauses define.
    pub own_tables: Vec<String>,
    pub casts_to_date: bool,
    /// It has both a UNION and a COUNT.
    pub may_count_a_union: bool,
}

pub fn prepare(sql: &str) -> Result<PreparedSql> {
    let mut tokens = limits::tokens(sql)?;
    let mut words: Vec<&mut Token> = tokens.iter_mut().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
    // polars would answer a DELETE with the rows that are left, which looks as if the store had changed.
    let first = words.iter().find(|token| ***token != Token::LParen).map(|token| keyword(token));
    if !matches!(first, Some(Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM | Keyword::EXPLAIN)) {
        return Err(Error::new("only a SELECT can be run").hint("`sfair query --tables` lists what it can read"));
    }
    quote_columns(&mut words);
    let defined = words.windows(3).filter_map(|three| match (&*three[0], keyword(three[1]), &*three[2]) {
        (Token::Word(name), Keyword::AS, Token::LParen) => Some(name.value.clone()),
        _ => None,
    });
    let own_tables = defined.collect();
    let is_cast = |token: &Token| *token == Token::DoubleColon || keyword(token) == Keyword::AS;
    let casts_to_date = words.windows(2).any(|pair| is_cast(pair[0]) && keyword(pair[1]) == Keyword::DATE);
    let has = |wanted: Keyword| words.iter().any(|token| keyword(token) == wanted);
    let may_count_a_union = has(Keyword::UNION) && has(Keyword::COUNT);
    limits::check(&tokens)?;
    Ok(PreparedSql { sql: tokens.iter().map(Token::to_string).collect(), own_tables, casts_to_date, may_count_a_union })
}

fn quote_columns(words: &mut [&mut Token]) {
    let mut open_cases = 0;
    for index in 1..words.len() {
        let is_clause = words.get(index + 1).is_some_and(|next| keyword(next) == Keyword::BY);
        let is_column = match keyword(words[index]) {
            Keyword::CLUSTER | Keyword::USER | Keyword::PARTITION | Keyword::GROUP => !is_clause,
            Keyword::CASE => {
                open_cases += 1;
                false
            }
            Keyword::END if open_cases > 0 && ends_a_value(words[index - 1]) => {
                open_cases -= 1;
                false
            }
            other => other == Keyword::END,
        };
        if is_column {
            *words[index] = Token::make_word(&words[index].to_string().to_lowercase(), Some('"'));
        }
    }
}

/// Whether an END after this token closes a CASE, since no column could stand there.
fn ends_a_value(token: &Token) -> bool {
    use Keyword::{AND, BETWEEN, CASE, ELSE, FROM, NOT, OR, THEN, WHEN};
    match token {
        Token::Word(word) => ![AND, BETWEEN, CASE, ELSE, FROM, NOT, OR, THEN, WHEN].contains(&word.keyword),
        _ => matches!(token, Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen | Token::RBracket),
    }
}
