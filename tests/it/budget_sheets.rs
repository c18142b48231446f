//! Sheets as people save them.

use std::io::{Cursor, Write};

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use crate::support::{Recording, Sandbox};

const CLEAN: &str = "account,tres,hours,period,from\na,cpu,12.5%,14d,2026-06-01\nb,gpu,1234.5,once,2026-06-13\n";

fn sandbox() -> Sandbox {
    Recording::named("churn-26.05").imported()
}

fn workbook() -> Vec<u8> {
    let mut book = Workbook::new();
    book.add_worksheet().write(0, 0, "Read me first").unwrap();
    let (sheet, day) = (book.add_worksheet(), Format::new().set_num_format("dd/mm/yyyy"));
    sheet.write(0, 1, "Budgets for 2026").unwrap();
    sheet.write_row(2, 1, ["Account", "TRES", "Period", "Hours", "From"]).unwrap();
    sheet.write_row(3, 1, ["a", "CPU", "14d"]).unwrap().write_row(5, 1, ["b", "GPU", "Once"]).unwrap();
    sheet.write_with_format(3, 4, 0.125, &Format::new().set_num_format("0%")).unwrap().write(5, 4, 1234.5).unwrap();
    for (row, date) in [(3, 1), (5, 13)] {
        sheet.write_with_format(row, 5, ExcelDateTime::from_ymd(2026, 6, date).unwrap(), &day).unwrap();
    }
    sheet.write_blank(1_048_575, 16_383, &day).unwrap();
    book.save_to_buffer().unwrap()
}

#[test]
fn every_usual_form_gives_the_same_balances() {
    let sandbox = sandbox();
    let read =
        |content: &[u8]| sandbox.rows(&format!("budgets --budgets {}", sandbox.write("sheet", content).display()));
    let clean = read(CLEAN.as_bytes());
    assert_eq!([&clean[0]["budget_hours"], &clean[1]["budget_hours"]], [0.125 * 160.0 * 336.0, 1234.5]);
    let forms: [Vec<u8>; 5] = [
        "\u{feff}Budgets;;\r\n\r\nAccount;TRES;Hours;Period;From\r\nA;CPU;12,5 %;14D;01.06.2026\r\n;;;;\r\n\
         b;GPU;1.234,5;Once;13.06.2026\r\nTotal;;1.234,5;;\r\n"
            .into(),
        "from, hours, account, period, tres\r6/1/2026, 12.5%, a, 2 weeks,\r6/13/2026,\"1,234.5\", b, once, gres/gpu".into(),
        b"# exported\naccount\thours\ttres\tperiod\tfrom\tnote\na\t12.5%\t\t14d\t1 June 2026\tM\xfcller\nb\t1234.5\tgpu\tonce\t13/06/26".into(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        workbook(),
    ];
    for form in forms {
        assert_eq!(read(&form), clean, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn all_bad_rows_are_reported_with_their_lines() {
    let sandbox = sandbox();
    let sheet = "Title\r\n\r\naccount;tres;hours;period;from;note\r\nb3;cpu;lots;month;;\"two\r\nlines\"\r\n\r\n\
                 a;cpus;3.600;month;01/04/2026\r\na;gpux;5;fortnightly\r\nb;cpu;5;14d\r\nb1;cpu;5\r\nb1;cpu;6\r\n\
                 b2;cpu;equal\r\nb2;cpu;;month\r\nb2;cpu;5%;once\r\nb2;gpu;1;month;;a;b\r\n";
    sandbox.write("s.csv", sheet);
    let ran = sandbox.run("budgets --budgets s.csv").refused(&[
        "s.csv:4: unknown account 'b3'; the nearest names are b, b1, b2",
        "s.csv:4: hours: 'lots' is not a number",
        "s.csv:7: hours: '3.600' is ambiguous",
        "s.csv:7: from: '01/04/2026' is ambiguous",
        "s.csv:8: unknown TRES 'gpux'",
        "s.csv:8: 'fortnightly' is not a period",
        "s.csv:9: the period 14d needs a date",
        "s.csv:11: line 10 also sets",
        "s.csv:12: equal is for an account's children",
        "s.csv:13: hours is empty",
        "s.csv:14: a percentage needs",
        "s.csv:15: the row has more fields",
    ]);
    assert!(ran.stdout.is_empty());
}

#[test]
fn a_sheet_that_could_be_misread_is_refused() {
    let sandbox = sandbox();
    let cases: [(&[u8], &str); 9] = [
        (b"", "is empty"),
        (b"account,hours\n", "no row below"),
        (b"account,budget\na,5\n", "no column named hours"),
        (b"account,hours,peroid\na,5,once\n", "meant to be period"),
        (b"account,hours,Hours\na,5,6\n", "two columns"),
        (b"account,hours,note\na,5,\"open\nb,6,\n", "s:2: a quotation mark"),
        (b"account,hours\nb/*,equal\n", "b has no cpu row"),
        (b"account,hours,cluster\na,5,tundar\n", "nearest names are tundra"),
        (&workbook()[..2000], "not a readable xlsx"),
    ];
    for (content, cause) in cases {
        sandbox.write("s", content);
        sandbox.run("budgets --budgets s").refused(&[cause]);
    }
}

#[test]
fn a_column_that_would_change_the_meaning_is_refused_and_one_for_people_is_not() {
    let sandbox = sandbox();
    let budgets = |headings: &str, cells: &str| {
        sandbox.write("s.csv", format!("account,hours,{headings}\na,5,{cells}\n"));
        sandbox.run("budgets --budgets s.csv")
    };
    for heading in ["queue", "Start date", "expires", "unit", "GPU hours", "partiton", "carry-overs 2", "valid to"] {
        budgets(heading, "x").refused(&["s.csv:1", heading]);
        budgets(heading, "").ok();
    }
    budgets("PI,cost centre,used,note: start", "Meier,4711,3,soon").ok();
    budgets("carry_over", "0.25").ok().notes(&["s.csv:2: carry_over is in hours", "25%"]);
    sandbox.write("s.csv", "account,Hours (GPU)\na,5\n");
    sandbox.run("budgets --budgets s.csv").refused(&["without its 'gpu'", "column named tres"]);

    sandbox.write("r.csv", "tres,rate,user,until\ncpu,1,u01,2026-07-01\n");
    sandbox.run("statement --rates r.csv").refused(&["r.csv:1", "'user' or 'until'"]);
    sandbox.write("r.csv", "tres,Rate (EUR),currency\ncpu,1,EUR\ngpu,1,EUR\n");
    sandbox.run("statement --rates r.csv").ok();
    sandbox.write("r.csv", "tres,rate,currency\ncpu,1,EUR\ngpu,1,USD\n");
    sandbox.run("statement --rates r.csv").refused(&["'currency'"]);
    sandbox.write("v.csv", "account,fairshare,qos\na,0.5,high\n");
    sandbox.run("plan priority --values v.csv").refused(&["v.csv:1", "'qos'"]);
}

#[test]
fn a_sheet_that_unpacks_beyond_the_limit_is_refused() {
    let sandbox = sandbox();
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("xl/sharedStrings.xml", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&vec![b' '; 17 << 20]).unwrap();
    sandbox.write("large.xlsx", archive.finish().unwrap().into_inner());
    sandbox.write("large.csv", vec![b'\n'; 17 << 20]);
    for file in ["large.xlsx", "large.csv"] {
        sandbox.run(&format!("budgets --budgets {file}")).refused(&[file, "16 MiB"]);
    }
}

#[test]
fn a_sheet_that_is_wrong_throughout_is_not_echoed_whole() {
    let sandbox = sandbox();
    let rows: String = (0..30_000).map(|index| format!("nobody{index},5\n")).collect();
    sandbox.write("many.csv", format!("account,hours\n{rows}"));
    let ran =
        sandbox.run("budgets --budgets many.csv").refused(&["more than 50 faults", "many.csv:2: unknown account"]);
    assert_eq!(ran.stderr.lines().count(), 51);
    sandbox.write("wide.csv", format!("account,hours\n{0},{0}\n", "x".repeat(100_000)));
    assert!(sandbox.run("budgets --budgets wide.csv").refused(&["wide.csv:2"]).stderr.len() < 1000);
}

#[test]
fn a_mistyped_account_in_the_configured_sheet_stops_only_what_rests_on_it() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write("sfair.toml", "budgets = 'b.csv'");
    sandbox.write("b.csv", "account,hours\np-climate,100\np-optics,24000\n");
    sandbox.run("report --out report").ok();
    let before = sandbox.rows("me --user u01");

    sandbox.write("b.csv", "account,hours\np-climate,100\np-optcs,24000\n");
    let why = ["budgets are left out", "b.csv:3: unknown account"];
    sandbox.run("report --out report").ok().notes(&why);
    let front = sandbox.read("report/index.html");
    assert!(why.iter().all(|words| front.contains(words)) && !front.contains("cleared"), "{front}");
    // Each account has a GrpTRESMins, which must not pass for its budget.
    assert!(!sandbox.path("report/budgets.html").exists() && !front.contains("Who will run out?"));
    let page = sandbox.read("report/accounts/p-climate.html");
    assert!(page.contains("budget sheet has a fault") && !page.contains("p-opt"));

    let screen = sandbox.run("me --user u01").ok().says(&["budget sheet has a fault"]).notes(&why);
    assert!(!screen.stdout.contains("Budget of") && !screen.stdout.contains("p-opt"));
    let after = sandbox.rows("me --user u01");
    assert_eq!([&after[0]["fairshare"], &after[0]["budget_status"]], [&before[0]["fairshare"], &"unknown".into()]);
    sandbox.run("me --write --me-dir me").ok().notes(&why);
    for command in ["budgets", "shares --formula budget", "report --out other --budgets b.csv"] {
        sandbox.run(command).refused(&["b.csv:3"]);
    }
}
