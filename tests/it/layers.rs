//! The layers in `src` keep their order, no modules import each other in a circle, and a type's name means one thing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::support::project;

/// Each may use only those before it.
const LAYERS: [&str; 17] = [
    "model",
    "config",
    "slurm",
    "policy",
    "source",
    "store",
    "engine",
    "output",
    "usage",
    "budgets",
    "sql",
    "fairshare",
    "audit",
    "export",
    "queue",
    "report",
    "cli",
];

type Module = Vec<String>;

/// Each module's source, without its comments and its tests.
fn sources(folder: &Path, module: &Module, found: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let inner = if name == "mod" { module.clone() } else { [&module[..], &[name.to_owned()]].concat() };
        if path.is_dir() {
            sources(&path, &inner, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found
                .insert(inner, code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"));
        }
    }
}

/// For each pair of sibling modules of which one, or something in it, names the other.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let (mut modules, mut imports) = (BTreeMap::new(), BTreeMap::<Module, BTreeSet<Module>>::new());
    sources(&project("src"), &Module::new(), &mut modules);
    let path = regex::Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)*)(\w+|\{[^}]*\})").unwrap();
    for (module, code) in &modules {
        for (_, [start, middle, last]) in path.captures_iter(code).map(|found| found.extract()) {
            let base = if start == "crate::" { 0 } else { module.len() - start.matches("super").count() };
            for name in last.trim_matches(['{', '}']).split(',') {
                let named = format!("{middle}{}", name.trim());
                let target: Module =
                    module[..base].iter().cloned().chain(named.split("::").map(String::from)).collect();
                let shared = module.iter().zip(&target).take_while(|(ours, theirs)| ours == theirs).count();
                if let Some((from, to)) = module.get(..=shared).zip(target.get(..=shared))
                    && modules.contains_key(to)
                {
                    imports.entry(from.to_vec()).or_default().insert(to.to_vec());
                }
            }
        }
    }
    imports
}

#[test]
fn no_layer_uses_a_later_one() {
    let place = |module: &Module| LAYERS.iter().position(|layer| *layer == module[0]).unwrap();
    let imports = imports();
    assert!(imports[&vec!["budgets".to_owned()]].contains(&vec!["engine".to_owned()]), "the imports were not found");
    for (layer, used) in imports.iter().filter(|(module, _)| module.len() == 1) {
        for used in used {
            assert!(place(used) < place(layer), "{} uses {}", layer[0], used[0]);
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut left = imports();
    // A module is in no circle if it imports none of those that are left, or if none of them imports it.
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) =
            (left.keys().cloned().collect(), left.values().flatten().cloned().collect());
        left.values_mut().for_each(|used| used.retain(|module| importers.contains(module)));
        left.retain(|module, used| !used.is_empty() && imported.contains(module));
        if left.len() == importers.len() {
            break;
        }
    }
    let names = |used: &BTreeSet<Module>| used.iter().map(|module| module.join("::")).collect::<Vec<_>>().join(", ");
    let circles: Vec<String> =
        left.iter().map(|(module, used)| format!("{} uses {}", module.join("::"), names(used))).collect();
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn no_two_public_types_have_one_name() {
    let (mut modules, mut homes) = (BTreeMap::new(), BTreeMap::<&str, Vec<String>>::new());
    sources(&project("src"), &Module::new(), &mut modules);
    let definition = regex::Regex::new(r"(?m)^pub(?:\(\w+\))? (?:struct|enum|trait|type) (\w+)").unwrap();
    for (module, code) in &modules {
        for (_, [name]) in definition.captures_iter(code).map(|found| found.extract()) {
            homes.entry(name).or_default().push(module.join("::"));
        }
    }
    assert_eq!(homes["Run"], ["model::run"]);
    homes.retain(|_, modules| modules.len() > 1);
    assert!(homes.is_empty(), "{homes:#?}");
}
