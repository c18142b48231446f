//! A query's text, what its opening comments say about it, and the saved ones.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::error::{Error, Result};

macro_rules! saved {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../../queries/", $name, ".sql")))),*] };
}

const SAVED: &[(&str, &str)] = &saved! {
    "backfill" "busy-hours" "failures" "find-jobs" "gpu-hours" "idle-accounts" "job-sizes" "monthly-charges"
    "node-outages" "pending" "share-changes" "short-jobs" "time-limits" "top-jobs" "top-users" "waiting-by-account"
    "waiting-times"
};

#[derive(Debug, Clone, PartialEq)]
pub enum ParamValue {
    Number(f64),
    Text(String),
}

/// `-- param rate = 0.05: what it is`. It is a number if its default is one, and required if it has none.
#[derive(Debug, Clone)]
pub struct Param {
    pub name: String,
    pub default: Option<ParamValue>,
    pub about: String,
}

#[derive(Debug, Clone)]
pub struct SqlScript {
    /// For messages.
    pub name: String,
    pub sql: String,
    pub params: Vec<Param>,
    pub is_saved: bool,
}

impl SqlScript {
    pub fn new(name: &str, sql: &str) -> Result<Self> {
        static DECLARES: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)^\s*--\s*param\s+(.*?)\s*$").expect("a valid pattern"));
        let declared = |(index, line)| {
            let param = Param::parse(DECLARES.captures(line)?.get(1)?.as_str());
            Some(param.map_err(|error| error.at(format!("{name}, line {}", index + 1))))
        };
        let params = sql.lines().enumerate().filter_map(declared).collect::<Result<_>>()?;
        Ok(Self { name: name.to_owned(), sql: sql.to_owned(), params, is_saved: false })
    }

    pub fn saved_names() -> impl Iterator<Item = &'static str> {
        SAVED.iter().map(|(name, _)| *name)
    }

    /// `top_users` and `top-users.sql` also mean `top-users`.
    pub fn saved(name: &str) -> Result<Self> {
        let plain = name.trim_end_matches(".sql").replace('_', "-");
        let found = SAVED.iter().find(|(known, _)| known.eq_ignore_ascii_case(&plain));
        let (name, sql) = found.ok_or_else(|| Error::unknown("saved query or file", name, Self::saved_names()))?;
        Ok(Self { is_saved: true, ..Self::new(name, sql)? })
    }

    /// The first line, if that is a comment.
    pub fn summary(&self) -> &str {
        self.sql.lines().next().and_then(|line| line.strip_prefix("--")).unwrap_or_default().trim()
    }

    /// Each parameter's value. A query that reads `params` without declaring any takes what it is given, as text.
    pub fn bind(&self, given: &[(String, String)], reads_params: bool) -> Result<Vec<(String, ParamValue)>> {
        let is_open = reads_params && self.params.is_empty();
        for (index, (name, _)) in given.iter().enumerate() {
            if given[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Error::new(format!("--param {name} is given twice")));
            }
            if !is_open && !self.params.iter().any(|param| param.name == *name) {
                return Err(self.no_such(name));
            }
        }
        if is_open {
            return Ok(given.iter().map(|(name, text)| (name.clone(), ParamValue::Text(text.clone()))).collect());
        }
        let bound = |param: &Param| {
            let text = given.iter().find(|(name, _)| *name == param.name).map(|(_, text)| text.as_str());
            Ok((param.name.clone(), param.value(text).map_err(|error| error.at(&self.name))?))
        };
        self.params.iter().map(bound).collect()
    }

    fn no_such(&self, name: &str) -> Error {
        let names: Vec<&str> = self.params.iter().map(|param| param.name.as_str()).collect();
        Error::new(format!("{} has no parameter '{name}'", self.name)).hint(if names.is_empty() {
            "a query reads parameters from `CROSS JOIN params`; any takes --from, --to, --account and --user".into()
        } else {
            format!("it has {}; any query takes --from, --to, --account and --user", names.join(", "))
        })
    }
}

impl Param {
    fn parse(text: &str) -> Result<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(\w+)\s*(?:=\s*(?:'([^']*)'|([^\s:']+)))?\s*(?::\s*(.*))?$").expect("a valid pattern")
        });
        let read = || {
            let parts = FORM.captures(text)?;
            let part = |index| parts.get(index).map(|part| part.as_str());
            let default = match part(3) {
                Some(digits) => Some(ParamValue::Number(number(digits)?)),
                None => part(2).map(|text| ParamValue::Text(text.into())),
            };
            Some(Self { name: part(1)?.into(), default, about: part(4).unwrap_or_default().into() })
        };
        read().ok_or_else(|| {
            Error::new(format!("'{text}' does not declare a parameter"))
                .hint("write `-- param rate = 0.05: what it is`, with a number, 'text' or no default")
        })
    }

    fn value(&self, given: Option<&str>) -> Result<ParamValue> {
        let Self { name, default, about } = self;
        match (given, default) {
            (Some(text), Some(ParamValue::Number(example))) => number(text).map(ParamValue::Number).ok_or_else(|| {
                Error::new(format!("--param {name}: '{text}' is not a number")).hint(format!("write {name}={example}"))
            }),
            (Some(text), _) => Ok(ParamValue::Text(text.into())),
            (None, Some(default)) => Ok(default.clone()),
            (None, None) => Err(Error::new(format!("--param {name}=... is needed")).hint(format!("{name}: {about}"))),
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}
