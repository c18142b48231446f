//! Counts, sizes, time limits and TRES lists, as Slurm's commands print them and as its files and options take them.

use super::error::{Error, Result};
use super::request::{Per, Request, UNLIMITED_MINUTES, is_gpu};
use super::time::{MINUTE, parse_duration};
use super::tres::{self, Tres};
use super::units::Minutes;

/// Slurm's 32-bit "no value"; "unlimited" is the next number.
pub const NO_VALUE: i64 = 0xffff_fffe;

pub fn if_set(count: i64) -> Option<i64> {
    Some(count).filter(|count| !(NO_VALUE..=NO_VALUE + 1).contains(count))
}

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

/// A number with an optional K, M, G, T or P, in units of 1024 to the power of `base`, rounded up.
fn scaled(text: &str, base: i32) -> Option<i64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = text.trim()[number.len()..].to_uppercase();
    let power = match unit.as_str() {
        "" => base,
        unit => ["K", "M", "G", "T", "P"].iter().position(|known| unit.trim_end_matches('B') == *known)? as i32 + 1,
    };
    let count = number.parse::<f64>().ok().filter(|count| !unit.is_empty() || count.fract() == 0.0)?;
    let count = count * 1024_f64.powi(power - base);
    (0.0..1e15).contains(&count).then(|| count.ceil() as i64)
}

fn not_a_count(text: &str) -> Error {
    Error::new(format!("'{text}' is not a count")).hint("write a whole number, such as 4")
}

/// A number of tasks, CPUs or nodes.
pub fn parse_count(text: &str) -> Result<i64> {
    text.trim().parse::<u32>().ok().filter(|&count| count > 0).map(i64::from).ok_or_else(|| not_a_count(text))
}

pub fn parse_memory(text: &str) -> Result<i64> {
    scaled(text, 2).ok_or_else(|| {
        Error::new(format!("'{text}' is not an amount of memory")).hint("write MiB, or add a unit: 4000M, 16G, 1T")
    })
}

/// A duration in whole minutes, rounded up as Slurm rounds it.
pub fn parse_minutes(text: &str) -> Result<Minutes> {
    Ok(Minutes((parse_duration(text)? + MINUTE - 1) / MINUTE))
}

/// In minutes. To sbatch, 0 means no limit.
pub fn parse_time_limit(text: &str) -> Result<i64> {
    let is_unlimited = ["unlimited", "infinite", "-1"].contains(&text.trim().to_lowercase().as_str());
    let minutes = if is_unlimited { 0 } else { parse_minutes(text)?.0 };
    Ok(if minutes == 0 { UNLIMITED_MINUTES } else { minutes })
}

/// Reads `NAME[:TYPE][:COUNT]` as a TRES of the kind `gres` or `license`, and its count.
pub fn counted(kind: &str, entry: &str) -> Result<(String, i64)> {
    let entry = entry.trim().to_lowercase();
    let (name, number) = match entry.rsplit_once(':').filter(|(_, last)| !last.starts_with(char::is_alphabetic)) {
        // A type can begin with a digit, as in `gpu:2080ti` and `gpu:1g.5gb`.
        Some((_, last)) if last.len() > 2 && last.ends_with(char::is_alphabetic) && count(last).is_none() => {
            (entry.as_str(), 1)
        }
        Some((name, last)) => (name, scaled(last, 0).ok_or_else(|| not_a_count(last))?),
        None => (entry.as_str(), 1),
    };
    Ok((format!("{kind}/{name}"), number))
}

/// Reads `2` or `a100:2`, or several of these joined by commas, in place of any GPUs asked for so far.
pub fn set_gpus(request: &mut Request, text: &str, per: Per) -> Result<()> {
    request.amounts.retain(|name, _| !is_gpu(name));
    for entry in text.split(',') {
        let (name, count) = counted("gres", &format!("gpu:{entry}"))?;
        request.set(&name, count, per);
    }
    Ok(())
}

/// The number of tasks in `0-15:4,20%2`, and the highest of their ids.
pub fn array_tasks(text: &str) -> Option<(i64, i64)> {
    let ranges = text.split('%').next()?;
    let (mut tasks, mut highest) = (0, 0);
    for range in ranges.trim_matches(['[', ']']).split(',') {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last, step] = [first, last, step].map(|number| whole(number).filter(|&number| number < NO_VALUE));
        let steps = Some(last? - first?).filter(|&length| length >= 0)?.checked_div(step?)?;
        (tasks, highest) = (tasks + steps + 1, highest.max(last?));
    }
    Some((tasks, highest))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_in_mib() {
        let read = ["4000", "16G", "16gb", "1.5T", "1025K", "0"].map(|text| parse_memory(text).unwrap());
        assert_eq!(read, [4000, 16_384, 16_384, 1_572_864, 2, 0]);
        assert!(["", "G", "-1", "4X", "1.5", "nan", "4 000"].iter().all(|text| parse_memory(text).is_err()));
    }

    #[test]
    fn a_gpu_type_is_told_from_a_count() {
        assert_eq!(counted("gres", "gpu:2"), Ok(("gres/gpu".into(), 2)));
        assert_eq!(counted("gres", "gpu:A100:4"), Ok(("gres/gpu:a100".into(), 4)));
        assert_eq!(counted("gres", "gpu:2080ti"), Ok(("gres/gpu:2080ti".into(), 1)));
        assert!(counted("gres", "gpu:a100:-1").is_err());
    }
}
