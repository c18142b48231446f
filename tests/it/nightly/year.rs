//! The short version of `tests/lab/year.py`: three weeks with everything that happens in its year.

use serde_json::{Value, json};

use crate::support::Lab;

#[test]
fn left_alone_the_nights_kill_no_job_stop_only_spent_accounts_and_tell_each_owner_once() {
    let Some(lab) = Lab::start("year-short", "2026-04-14T10:00:00") else { return };
    let result: Value = serde_json::from_str(&lab.sandbox.read("recording/year.json")).unwrap();
    assert_eq!(result["faults"], json!([]), "{}", lab.sandbox.read("recording/mail.txt"));
    assert_eq!((&result["nights"], &result["killed nights"]), (&json!(22), &json!(3)));
    for count in ["jobs that started", "jobs that were held", "nights with a typo", "owners told", "statements sent"] {
        assert!(result[count].as_u64() >= Some(4), "{result}");
    }
}
