//! Numbers for people.

/// `1234567.891` as `1,234,567.9`, with one decimal.
pub fn grouped(number: f64, decimals: usize) -> String {
    if !number.is_finite() {
        return number.to_string();
    }
    let plain = format!("{:.decimals$}", number.abs());
    let (whole, fraction) = plain.split_at(plain.find('.').unwrap_or(plain.len()));
    let is_negative = number < 0.0 && plain.contains(|digit| ('1'..='9').contains(&digit));
    let mut text = String::with_capacity(2 * plain.len());
    text.extend(is_negative.then_some('-'));
    for (index, digit) in whole.char_indices() {
        if index > 0 && (whole.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text + fraction
}

/// Whole, unless it is so small that rounding would hide it.
pub fn amount(number: impl Into<f64>) -> String {
    let number = number.into();
    grouped(number, usize::from(number.abs() < 9.95 && number.fract() != 0.0))
}

/// A fraction as a percentage.
pub fn percent(fraction: f64) -> String {
    format!("{}%", grouped(100.0 * fraction, 1))
}

/// `1 run`, `1,200 runs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as f64, 0), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_separated() {
        let texts = [(1_234_567.891, 1), (-999.6, 0), (-0.01, 0), (100.0, 0)]
            .map(|(number, decimals)| super::grouped(number, decimals));
        assert_eq!(texts, ["1,234,567.9", "-1,000", "0", "100"]);
    }
}
