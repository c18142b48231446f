//! Slurm's short form for lists of nodes.

/// No cluster has more, and a mistyped range must not fill the memory.
const MOST_NAMES: usize = 1 << 20;

/// The names in `n[01-03,7],g1` or `r[1-2]n[1-4]`; `None` if it is malformed.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    };
    let mut names = Vec::new();
    for mut rest in list.split(is_separator).map(str::trim).filter(|pattern| !pattern.is_empty()) {
        let mut heads = vec![String::new()];
        while let Some((prefix, after)) = rest.split_once('[') {
            let (ranges, tail) = after.split_once(']')?;
            let numbers = numbers(ranges).filter(|numbers| names.len() + heads.len() * numbers.len() <= MOST_NAMES)?;
            heads = heads
                .iter()
                .flat_map(|head| numbers.iter().map(move |number| [head, prefix, number].concat()))
                .collect();
            rest = tail;
        }
        names.extend(heads.into_iter().map(|head| head + rest));
    }
    Some(names)
}

fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, first, last) = (first.len(), first.parse::<usize>().ok()?, last.parse::<usize>().ok()?);
        if last.checked_sub(first)?.saturating_add(numbers.len()) >= MOST_NAMES {
            return None;
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("n[09-10,7],g1").unwrap(), ["n09", "n10", "n7", "g1"]);
        assert_eq!(expand("r[1-2]n[1,3]").unwrap(), ["r1n1", "r1n3", "r2n1", "r2n3"]);
        assert!(["n[1", "n[3-1]", "n[a]", "n[0-99999999999]"].iter().all(|list| expand(list).is_none()));
    }
}
