//! Runs the `console` examples of the README and the manual.
//!
//! `<!-- recording: NAME -->` starts a fresh sandbox with that recording imported (or, with ` empty`, only its files;
//! `none` has neither). `<!-- file: NAME -->` writes the next block to a file. After a `$` line, each line must appear in
//! the command's output, in order, and `...` skips text.

use std::path::Path;

use crate::support::{Recording, Sandbox, project};

fn sandbox_for(request: &str) -> Sandbox {
    if request == "none" {
        return Sandbox::new();
    }
    let recording = Recording::named(request.trim_end_matches(" empty"));
    let sandbox = if request.ends_with(" empty") { Sandbox::new() } else { recording.imported() };
    let files = [recording.folder.clone(), recording.file(recording.last(), "")]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        sandbox.write(path.file_name().unwrap().to_str().unwrap(), std::fs::read(&path).unwrap());
    }
    sandbox
}

fn run_block(page: &Path, sandbox: &Sandbox, block: &str, faults: &mut Vec<String>) -> usize {
    let flat = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for example in format!("\n{block}").split("\n$ ").skip(1) {
        let end = example.match_indices('\n').map(|(at, _)| at).find(|&at| !example[..at].ends_with('\\'));
        let (command, expected) = example.split_at(end.unwrap_or(example.len()));
        let command = command.replace("\\\n", "");
        let ran = sandbox.run(
            command.strip_prefix("sfair ").unwrap_or_else(|| panic!("{}: {command} is not sfair", page.display())),
        );
        assert!(matches!(ran.code, Some(0 | 1)), "{}: {command}\n{}", page.display(), ran.stderr);
        // A terminal mixes the two streams, so each is followed on its own.
        let streams = [flat(&ran.stdout), flat(&ran.stderr)];
        let mut rest = streams.each_ref().map(String::as_str);
        for piece in expected.lines().flat_map(|line| line.split("...")).map(flat) {
            let found = rest.iter_mut().find_map(|rest| rest.split_once(&piece).map(|(_, after)| *rest = after));
            if found.is_none() {
                faults.push(format!(
                    "{}: `{command}` does not print '{piece}' here:\n{}{}",
                    page.display(),
                    ran.stderr,
                    ran.stdout
                ));
                break;
            }
        }
    }
    block.lines().filter(|line| line.starts_with("$ ")).count()
}

fn run_page(page: &Path, faults: &mut Vec<String>) -> usize {
    let (mut sandbox, mut file, mut examples) = (Sandbox::new(), None, 0);
    for (index, part) in format!("\n{}", std::fs::read_to_string(page).unwrap()).split("\n```").enumerate() {
        if index % 2 == 0 {
            for (kind, value) in
                part.lines().filter_map(|line| line.strip_prefix("<!-- ")?.strip_suffix(" -->")?.split_once(": "))
            {
                match kind {
                    "recording" => sandbox = sandbox_for(value),
                    "file" => file = Some(value.to_owned()),
                    _ => {}
                }
            }
            continue;
        }
        let (language, block) = part.split_once('\n').unwrap_or_default();
        match file.take() {
            Some(name) => drop(sandbox.write(&name, format!("{block}\n"))),
            None if language == "console" => examples += run_block(page, &sandbox, block, faults),
            None => {}
        }
    }
    examples
}

/// `SFAIR_DOC=budgets` runs only that page.
#[test]
fn the_examples_in_the_docs_print_what_they_show() {
    let only = std::env::var("SFAIR_DOC").unwrap_or_default();
    let pages = project("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([project("README.md")]);
    let pages = pages.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    let mut faults = Vec::new();
    let examples: usize = pages
        .filter(|page| page.file_stem().unwrap().to_string_lossy().contains(&only))
        .map(|page| run_page(&page, &mut faults))
        .sum();
    assert!(examples > 0);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
