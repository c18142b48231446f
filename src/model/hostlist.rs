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

/// A list that `expand` turns into `names`, with each run of numbers as a range.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let split = |name: &'a str| {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (prefix, name.len() - prefix.len(), name[prefix.len()..].parse::<u32>().ok(), name)
    };
    let mut names: Vec<_> = names.into_iter().map(split).collect();
    names.sort();
    let runs =
        names.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1) && a.2.is_some_and(|number| number.checked_add(1) == b.2));
    let pattern = |run: &[(&str, usize, Option<u32>, &str)]| match run {
        [(prefix, .., first), .., (.., last)] => {
            format!("{prefix}[{}-{}]", &first[prefix.len()..], &last[prefix.len()..])
        }
        _ => run[0].3.to_owned(),
    };
    runs.map(pattern).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_numbers_become_ranges() {
        assert_eq!(compress(["n10", "n09", "login", "n7", "n11", "n13", "g1"]), "g1,login,n7,n[09-11],n13");
    }

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        assert_eq!(expand("n[09-10,7],g1").unwrap(), ["n09", "n10", "n7", "g1"]);
        assert_eq!(expand("r[1-2]n[1,3]").unwrap(), ["r1n1", "r1n3", "r2n1", "r2n3"]);
        assert!(["n[1", "n[3-1]", "n[a]", "n[0-99999999999]"].iter().all(|list| expand(list).is_none()));
    }
}
