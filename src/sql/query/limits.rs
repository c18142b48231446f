//! The largest SQL that is handed to polars, which recurses once for each term and sets no limit of its own.

use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::model::error::{Error, Result};

const MOST_BYTES: usize = 1 << 20;
/// Values and commas are not counted, so that the list of an IN can be long.
const MOST_WORDS: usize = 5000;
/// Terms in one chain, such as `a + b + c`, together with those of the chains around it.
const LONGEST_CHAIN: usize = 200;
/// polars' memory grows with the square of each of these two.
const MOST_CONDITIONS: usize = 300;
const MOST_CASES: usize = 500;
const MOST_SELECTS: usize = 50;
/// Enough for those limits in a build without optimisation. Only the part that is used takes memory.
const STACK_BYTES: usize = 64 << 20;

const SHORTER: &str = "a list such as x IN (1, 2, 3) counts as one term, however long it is";

/// Runs `work` on a stack that has room for any SQL within the limits.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(Error::new)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn tokens(sql: &str) -> Result<Vec<Token>> {
    if sql.len() > MOST_BYTES {
        return Err(Error::new(format!("it is longer than {} MiB, which is the limit", MOST_BYTES >> 20)));
    }
    Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize().map_err(Error::new)
}

pub fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

pub fn check(tokens: &[Token]) -> Result<()> {
    let count = |wanted: &[Keyword]| tokens.iter().filter(|token| wanted.contains(&keyword(token))).count();
    let is_free = |token: &&Token| {
        matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    let selects = count(&[Keyword::FROM, Keyword::JOIN]).max(count(&[Keyword::SELECT, Keyword::VALUES]));
    let sizes = [
        (selects, MOST_SELECTS, "SELECTs and JOINs"),
        (longest_chain(tokens), LONGEST_CHAIN, "terms in one expression"),
        (count(&[Keyword::AND, Keyword::OR]), MOST_CONDITIONS, "ANDs and ORs"),
        (count(&[Keyword::WHEN]), MOST_CASES, "WHENs"),
        (tokens.iter().filter(|token| !is_free(token)).count(), MOST_WORDS, "names, keywords and operators"),
    ];
    match sizes.into_iter().find(|(size, most, _)| size > most) {
        Some((_, most, what)) => {
            Err(Error::new(format!("it has more than {most} {what}, which is the limit")).hint(SHORTER))
        }
        None => Ok(()),
    }
}

/// What is open within one pair of brackets or one CASE.
#[derive(Default)]
struct Bracket {
    /// The longest chain among the items of its list that have ended.
    longest: usize,
    /// In the item that is being read: its ANDs and ORs, the tokens since the last of them, the most tokens between
    /// any two of them, and the longest chain in any brackets.
    conditions: usize,
    tokens: usize,
    most_tokens: usize,
    inner: usize,
}

impl Bracket {
    fn chain(&self) -> usize {
        // Each further term takes an operator and an operand.
        self.longest.max(self.conditions + self.most_tokens.div_ceil(2) + self.inner)
    }
}

/// An upper bound on the depth of the expressions that `tokens` parse to.
fn longest_chain(tokens: &[Token]) -> usize {
    let (mut outer, mut open) = (Vec::new(), Bracket::default());
    for token in tokens {
        match (token, keyword(token)) {
            (Token::Whitespace(_), _) => {}
            (Token::Comma, _) | (_, Keyword::WHEN) => open = Bracket { longest: open.chain(), ..Bracket::default() },
            (_, Keyword::AND | Keyword::OR) => (open.conditions, open.tokens) = (open.conditions + 1, 0),
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => {
                if let Some(around) = outer.pop() {
                    let inner = std::mem::replace(&mut open, around).chain();
                    open.inner = open.inner.max(inner);
                }
            }
            (_, word) => {
                open.tokens += 1;
                open.most_tokens = open.most_tokens.max(open.tokens);
                if matches!(token, Token::LParen | Token::LBracket) || word == Keyword::CASE {
                    outer.push(std::mem::take(&mut open));
                }
            }
        }
    }
    outer.iter().map(Bracket::chain).sum::<usize>() + open.chain()
}
