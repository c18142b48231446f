//! PBS's `fairshare_usage_res`: arithmetic in Python's spelling over the resources that a job used.

use crate::model::error::{Error, Result};

/// Keeps the parser's recursion, and that of `value`, well within the stack.
const MOST_TOKENS: usize = 200;
const FUNCTIONS: [&str; 12] =
    ["pow", "min", "max", "abs", "sqrt", "exp", "log", "log2", "log10", "ceil", "floor", "int"];

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Number(f64),
    Resource(String),
    /// An operator or a function.
    Call(String, Vec<Expression>),
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = tokens(text);
        let mut rest = tokens.as_slice();
        let parsed = (tokens.len() <= MOST_TOKENS).then(|| operation(&mut rest, 0)).flatten();
        parsed.filter(|_| rest.is_empty()).ok_or_else(|| {
            Error::new(format!("fairshare_usage_res is '{text}', which sfair cannot work out"))
                .hint(format!("it knows resources, numbers, + - * / ** and {}", FUNCTIONS.join(", ")))
        })
    }

    pub fn mentions(&self, resource: &str) -> bool {
        match self {
            Self::Number(_) => false,
            Self::Resource(name) => name == resource,
            Self::Call(_, arguments) => arguments.iter().any(|argument| argument.mentions(resource)),
        }
    }

    /// What a job is charged. As in PBS, an error or a negative value gives 0.
    pub fn charge(&self, amount: &dyn Fn(&str) -> f64) -> f64 {
        self.value(amount).unwrap_or(0.0).max(0.0)
    }

    fn value(&self, amount: &dyn Fn(&str) -> f64) -> Option<f64> {
        let (name, arguments) = match self {
            Self::Number(number) => return Some(*number),
            Self::Resource(name) => return Some(amount(name)),
            Self::Call(name, arguments) => (name, arguments),
        };
        let values: Vec<f64> = arguments.iter().map(|argument| argument.value(amount)).collect::<Option<_>>()?;
        let value = match (name.as_str(), values.as_slice()) {
            ("+", [a, b]) => a + b,
            ("-", [a, b]) => a - b,
            ("*", [a, b]) => a * b,
            ("/", [a, b]) => a / b,
            ("**" | "pow", [a, b]) => a.powf(*b),
            ("min", all) => all.iter().copied().reduce(f64::min)?,
            ("max", all) => all.iter().copied().reduce(f64::max)?,
            ("abs", [a]) => a.abs(),
            ("sqrt", [a]) => a.sqrt(),
            ("exp", [a]) => a.exp(),
            ("log", [a]) => a.ln(),
            ("log", [a, base]) => a.log(*base),
            ("log2", [a]) => a.log2(),
            ("log10", [a]) => a.log10(),
            ("ceil", [a]) => a.ceil(),
            ("floor", [a]) => a.floor(),
            ("int", [a]) => a.trunc(),
            _ => return None,
        };
        value.is_finite().then_some(value)
    }
}

fn tokens(text: &str) -> Vec<&str> {
    let pattern =
        regex::Regex::new(r"[0-9.]+([eE][-+]?[0-9]+)?|[A-Za-z_][A-Za-z0-9_]*|\*\*|[^ \t]").expect("a valid pattern");
    pattern.find_iter(text).map(|found| found.as_str()).take(MOST_TOKENS + 1).collect()
}

fn take(rest: &mut &[&str], token: &str) -> bool {
    rest.first() == Some(&token) && rest.split_off_first().is_some()
}

/// Reads operators that bind at least as tightly as `level`.
fn operation(rest: &mut &[&str], level: u8) -> Option<Expression> {
    let mut left = if take(rest, "-") {
        Expression::Call("-".into(), vec![Expression::Number(0.0), operation(rest, 2)?])
    } else {
        operand(rest)?
    };
    loop {
        let (operator, own, right) = match rest.first().copied() {
            Some(operator @ ("+" | "-")) => (operator, 0, 1),
            Some(operator @ ("*" | "/")) => (operator, 1, 2),
            Some("**") => ("**", 2, 2),
            _ => return Some(left),
        };
        if own < level {
            return Some(left);
        }
        take(rest, operator);
        left = Expression::Call(operator.into(), vec![left, operation(rest, right)?]);
    }
}

fn operand(rest: &mut &[&str]) -> Option<Expression> {
    match *rest.split_off_first()? {
        "(" => operation(rest, 0).filter(|_| take(rest, ")")),
        name if FUNCTIONS.contains(&name) && take(rest, "(") => {
            let mut arguments = vec![operation(rest, 0)?];
            while take(rest, ",") {
                arguments.push(operation(rest, 0)?);
            }
            take(rest, ")").then(|| Expression::Call(name.into(), arguments))
        }
        name if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => {
            Some(Expression::Resource(name.into()))
        }
        number => number.parse().ok().map(Expression::Number),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_bind_as_in_python() {
        let charge = |text| Expression::parse(text).unwrap().charge(&|name| if name == "ncpus" { 4.0 } else { 0.0 });
        let texts = ["1+ncpus*2", "(1+ncpus)*2", "2**3**2", "20-2**2*3-1", "9+-2**2", "ncpus/2/2", "pow(ncpus,.5)*1e1"];
        assert_eq!(texts.map(charge), [9.0, 10.0, 512.0, 7.0, 5.0, 1.0, 20.0]);
        assert_eq!(["ncpus/absent", "1-ncpus", "max(1,ncpus,3)"].map(charge), [0.0, 0.0, 4.0]);
        assert!(
            ["", "1+", "(1", "a b", "open(1)", "a if b else c"].iter().all(|text| Expression::parse(text).is_err())
        );
    }
}
