//! The Grafana dashboard and the alert rules, against a real Prometheus that scrapes a night's metrics.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use regex::Regex;
use serde_json::Value;

use crate::support::{Ran, Recording, Sandbox, project, psv};

/// Stands in for node_exporter, which serves the file as it is.
fn serve(metrics: String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{metrics}");
        }
    });
    address
}

struct Prometheus {
    process: Child,
    url: String,
}

impl Prometheus {
    fn scraping(sandbox: &Sandbox, path: &str) -> Self {
        let target = serve(sandbox.read(path));
        let job = format!("{{ job_name: node, scrape_interval: 1s, static_configs: [{{ targets: ['{target}'] }}] }}");
        let config = sandbox.write("prometheus.yml", format!("scrape_configs: [{job}]\n"));
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(config).arg("--storage.tsdb.path").arg(sandbox.path("tsdb"));
        let process = command.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn();
        let server =
            Self { process: process.expect("Prometheus, which tests/run installs"), url: format!("http://{address}") };
        let deadline = Instant::now() + Duration::from_secs(120);
        while !server.ask("sfair_last_run_success").stdout.contains("value") {
            assert!(Instant::now() < deadline, "Prometheus scraped nothing");
            std::thread::sleep(Duration::from_millis(500));
        }
        server
    }

    fn ask(&self, query: &str) -> Ran {
        Command::new("promtool").args(["query", "-o", "json", "instant", &self.url, query]).output().unwrap().into()
    }

    fn samples(&self, query: &str) -> Vec<Value> {
        self.ask(query).ok().rows()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn every_panel_and_every_rule_finds_its_metrics() {
    let recording = Recording::named("monthly-26.05");
    let (sandbox, sshare) = (recording.imported(), recording.file(recording.last(), "sshare.psv"));
    let script = sandbox.write("bin/sshare", format!("#!/bin/sh\n/bin/cat '{}'\n", sshare.display()));
    std::fs::set_permissions(script, std::fs::Permissions::from_mode(0o755)).unwrap();
    let config = "stage = [{ name = 'half', at = 50 }, { name = 'over', at = 200, stop = true }]
        [export]\nnightly = ['priority']\nformula = 'budget'\nplan_only = true\nmax_age_hours = 1000000";
    sandbox.write("sfair.toml", config);
    sandbox.run("nightly --no-pull --out out").ok();
    let server = Prometheus::scraping(&sandbox, "out/sfair.prom");
    let read = |name: &str| std::fs::read_to_string(project("docs/monitoring").join(name)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let filled = |query: &str, account: &str| {
        query.replace("$cluster", "elbe").replace("$formula", "slurm").replace("$account", account)
    };

    let label_values = Regex::new(r"^label_values\((.*), (\w+)\)$").unwrap();
    for variable in
        dashboard["templating"]["list"].as_array().unwrap().iter().filter(|variable| variable["type"] == "query")
    {
        let (_, [series, label]) = label_values.captures(variable["query"].as_str().unwrap()).unwrap().extract();
        assert!(server.samples(&filled(series, ".+"))[0]["metric"][label].is_string(), "{variable}");
    }
    let mut of_climate = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        assert!(!server.samples(&filled(query, ".+")).is_empty(), "{query}");
        if query.contains("$account") {
            let samples = server.samples(&filled(query, "p-climate"));
            of_climate
                .extend(samples.iter().map(|sample| sample["value"][1].as_str().unwrap().parse::<f64>().unwrap()));
        }
    }
    // Its budget is 3,600 hours, nothing decays, and its users share its factor.
    let theirs = psv(&std::fs::read_to_string(sshare).unwrap());
    let of = |user: &str, column: &str| -> f64 {
        theirs.iter().find(|row| row["Account"].trim() == "p-climate" && row["User"] == user).unwrap()[column]
            .parse()
            .unwrap()
    };
    let hours = of("", "RawUsage") / 3600.0;
    let expected = [hours / 3600.0, 3600.0 - hours, of("u01", "FairShare"), hours, 1.0, 7200.0 - hours];
    assert_eq!(of_climate.len(), expected.len());
    assert!(of_climate.iter().zip(expected).all(|(ours, theirs)| (ours / theirs - 1.0).abs() < 1e-3), "{of_climate:?}");

    let rules = read("alerts.yml");
    let series: Vec<&str> =
        Regex::new(r"sfair_\w+(\{[^}]*\})?").unwrap().find_iter(&rules).map(|found| found.as_str()).collect();
    assert_eq!(series.len(), rules.matches("- alert:").count());
    series.iter().for_each(|series| assert_eq!(server.samples(series).len(), 1, "{series}"));
}

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    Ran::from(Command::new("promtool").args(["test", "rules"]).arg(project("tests/data/alerts.yml")).output().unwrap())
        .ok();
}
