//! Counts, sizes and TRES lists as Slurm's commands print them.

use crate::model::request::scaled;
use crate::model::tres::{self, Tres};

/// Slurm's 32-bit "no value"; "unlimited" is the next number.
pub const NO_VALUE: i64 = 0xffff_fffe;

/// Digits alone, as a number.
#[inline]
pub fn whole(text: &str) -> Option<i64> {
    let digit = |sum: i64, byte: u8| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0'));
    (1..=18).contains(&text.len()).then(|| text.bytes().try_fold(0, digit))?
}

/// `1536` or `1.50K`
pub fn count(text: &str) -> Option<i64> {
    whole(text).or_else(|| scaled(text, 0))
}

/// `64000` or `62.50G`, in MiB.
pub fn mebibytes(text: &str) -> Option<i64> {
    whole(text).or_else(|| scaled(text, 2))
}

/// `cpu=4,mem=8G`. An entry that Slurm marks as unmeasured or unlimited is left out.
pub fn tres(text: &str) -> Option<Tres> {
    let mut all = Tres::default();
    for entry in text.split(',').filter(|_| !text.is_empty()) {
        let (name, amount) = entry.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let (name, amount) = (tres::canonical_name(name), amount.trim());
        let is_size = name == tres::MEM || name == "gres/gpumem" || name == "vmem" || name.starts_with("bb/");
        match if is_size { mebibytes(amount) } else { count(amount) } {
            _ if is_sentinel(amount) => {}
            amount => all.0.insert(name, amount?).is_none().then_some(())?,
        }
    }
    Some(all)
}

/// The 64-bit "no value" and "unlimited", which come signed, unsigned or abbreviated.
fn is_sentinel(text: &str) -> bool {
    let is_abbreviated = ["16384P", "16384.00P", "16E", "16.00E"].contains(&text);
    is_abbreviated || ["-1", "-2"].contains(&text) || (text.len() > 18 && text.parse::<u64>().is_ok())
}
