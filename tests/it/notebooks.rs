//! The notebooks, executed on the demo's store. They do their own arithmetic, which must agree with sfair's.

use serde_json::Value;

use crate::support::{Ran, Sandbox, assert_near, number, project, row};

/// Executes a notebook with one more cell, and prints that cell's rows. Plots are left in the folder as PNGs.
const RUNNER: &str = "
import base64, pathlib, sys, nbclient, nbformat
path = pathlib.Path(sys.argv[1])
book = nbformat.read(path, 4)
assert not any(cell.get('outputs') for cell in book.cells), 'a notebook is stored without its outputs'
book.cells.append(nbformat.v4.new_code_cell(f'print(({sys.argv[2]}).write_json())'))
nbclient.execute(book, cwd=path.parent, timeout=600, startup_timeout=600)
outputs = [output for cell in book.cells for output in cell.get('outputs', [])]
assert not [output for output in outputs if 'Warning' in output.get('text', '')], outputs
for number, plot in enumerate(output.data['image/png'] for output in outputs if 'image/png' in output.get('data', {})):
    pathlib.Path(f'plot-{number}.png').write_bytes(base64.b64decode(plot))
print(outputs[-1].text)";

fn executed(notebook: &str, frame: &str) -> (Sandbox, Vec<Value>) {
    executed_on("store", notebook, frame)
}

fn executed_on(store: &str, notebook: &str, frame: &str) -> (Sandbox, Vec<Value>) {
    let sandbox = Sandbox::new();
    sandbox.run("demo .").ok();
    let mut python = sandbox.python();
    python.args(["-c", RUNNER]).arg(project(&format!("notebooks/{notebook}.ipynb"))).arg(frame);
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_sfair")).parent().unwrap().display();
    python.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
    python.env("SFAIR_STORE", sandbox.path(store)).env("IPYTHONDIR", sandbox.path("ipython"));
    let rows = Ran::from(python.env_remove("SFAIR_CLUSTER").env_remove("MPLBACKEND").output().unwrap()).ok().rows();
    assert!(sandbox.path("plot-1.png").exists(), "{notebook} has fewer than two plots");
    (sandbox, rows)
}

#[test]
fn budget_against_cluster_agrees_with_compare() {
    let frame = "factors.filter(pl.col('time').dt.to_string('%FT%R') == '2026-03-03T12:00')";
    let (sandbox, rows) = executed("budget-against-cluster", frame);
    assert_near(&row(&rows, &[("account", "p-climate")])["budget"], 0.75, 1e-9);
    let compared = sandbox.rows("compare --formulas slurm,budget --at 2026-03-03T12:00");
    for theirs in &rows {
        let ours = row(&compared, &[("account", theirs["account"].as_str().unwrap()), ("user", "")]);
        assert_near(&theirs["budget"], number(&ours["budget"]), 1e-9);
        assert_near(&theirs["cluster"], number(&ours["slurm"]), 0.005);
    }
}

#[test]
fn choosing_a_half_life_agrees_with_the_what_if() {
    let frame = "pl.DataFrame({'account': names, 'factor': [factors[1][name][-1] for name in names]})";
    let (sandbox, rows) = executed("choosing-a-half-life", frame);
    // The notebook knows nothing of the reset on 1 March, but that is eleven such half-lives ago.
    let shares = sandbox.rows("shares --half-life 1-0");
    assert!(rows.len() >= 5);
    for theirs in &rows {
        let ours = row(&shares, &[("account", theirs["account"].as_str().unwrap()), ("user", "")]);
        assert_near(&theirs["factor"], number(&ours["fairshare"]), 0.01);
    }
}

#[test]
fn usage_and_waiting_agrees_with_usage() {
    let frame = "totals.with_columns(plotted=pl.Series([daily[name].sum() for name in totals['account']]))";
    let (sandbox, rows) = executed("usage-and-waiting", frame);
    let usage = sandbox.rows("usage --by account");
    assert_eq!(rows.len(), usage.len());
    for ours in &usage {
        let theirs = row(&rows, &[("account", ours["account"].as_str().unwrap())]);
        assert_eq!(theirs["runs"], ours["runs"]);
        assert_near(&theirs["cpu_hours"], number(&ours["cpu_seconds"]) / 3600.0, 1e-6);
        assert_near(&theirs["plotted"], number(&ours["cpu_seconds"]) / 3600.0, 1e-6);
    }
}

#[test]
fn who_would_wait_has_the_same_means_by_job_as_by_account() {
    let frame = "waits.group_by('account').mean().join(sweep.filter(change=f'{ACCOUNT}={SHARES[-1]}'), on='account')";
    let (_, rows) = executed_on("busy-store", "who-would-wait", frame);
    assert_eq!(rows.len(), 5);
    for row in &rows {
        assert_near(&row["wait_seconds"], number(&row["wait_seconds_right"]), 1e-6);
        assert_near(&row["actual_wait_seconds"], number(&row["actual_wait_seconds_right"]), 1e-6);
    }
}
