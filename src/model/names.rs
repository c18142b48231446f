//! The order in which people expect names.

use std::cmp::Ordering;

/// As the alphabet has them, but with `proj2` before `proj10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (Option<u128>, &[u8])> {
        let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        pieces.map(|piece| {
            let digits = std::str::from_utf8(piece).ok().filter(|_| piece[0].is_ascii_digit());
            (digits.and_then(|digits| digits.parse().ok()), piece)
        })
    }
    pieces(a).cmp(pieces(b))
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_within_names_go_by_their_value() {
        let mut names = ["proj10", "proj2b", "proj", "astro", "proj2", "proj02"];
        names.sort_by(|a, b| super::natural_order(a, b));
        assert_eq!(names, ["astro", "proj", "proj02", "proj2", "proj2b", "proj10"]);
    }
}
