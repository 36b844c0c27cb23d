//! `gpurun report list`.

use serde_json::json;

use super::*;

/// Two arms. Of five launches one failed, one is still running and one was not watched.
fn sweep() -> Rig {
    let rig = Rig::new(&cards![A6000, A6000, A100]);
    let runs = [
        ("-d 0 --label arm=base --label seed=9", 2.0, Some(0)),
        ("-d 0,1 --label arm=base --label seed=10", 1.5, Some(1)),
        ("-d 2 --label arm=new --label seed=9", 4.0, Some(0)),
        ("-d 2 --label arm=new --label seed=10", 0.5, None),
    ];
    for (day, (line, hours, exit_code)) in (1..).zip(runs) {
        launch_as(&rig, line, &format!("res/{day}.json"), |report| {
            report["time"] = format!("2020-01-0{day}T10:00:00.000Z").into();
            ran(report, hours, exit_code);
        });
    }
    rig.launch("-d 0 --label arm=new --report res/5.json").ok();
    rig.launch("-p h100 --report res/6.json").exits(122);
    rig.write("res/metrics.json", "{\"loss\": NaN}");
    rig
}

#[test]
fn the_table_fits_80_columns_and_ends_in_a_compute_statement() {
    let rig = sweep();
    let shown = rig.sh("COLUMNS=80 gpurun report list res").ok().stdout;
    assert!(
        shown.lines().all(|line| line.chars().count() <= 80),
        "{shown}"
    );
    for part in [
        "2020-01-02 10:00  exit 1",
        ">30m00s",
        "refused",
        "arm=base seed=10",
    ] {
        assert!(shown.contains(part), "{part}\n{shown}");
    }
    let statement = "
5 runs: 2 finished, 1 failed, 2 unknown; 1 more never started.
GPU-hours: 9.50, and unknown for 1 run
  4.50  NVIDIA A100-SXM4-80GB
  5.00  NVIDIA RTX A6000
Energy in kWh: 4.75, and unknown for 1 run
The sums have 1 run with no recorded end, only as far as seen.
";
    assert!(shown.contains(statement), "{shown}");
    let wide = rig.on_terminal("gpurun report list res").wait_for_end();
    assert!(wide.contains("GPU-H"), "{wide}");
    let headings = shown.lines().next().unwrap().split("  ").map(str::trim);
    assert_eq!(
        headings.filter(|text| !text.is_empty()).collect::<Vec<_>>(),
        [
            "RUN",
            "STARTED (UTC)",
            "END",
            "TOOK",
            "GPU-H",
            "PEAK MIB",
            "LABELS"
        ]
    );
}

/// Thirty seeds of one arm, of which the first started at `first_time`.
fn seeds(first_time: &str) -> Rig {
    let rig = Rig::of(1, A6000);
    let mut report = launch_as(&rig, "", "res/1.json", finished);
    for seed in 1..=30 {
        let time = if seed == 1 {
            first_time
        } else {
            "2027-01-04T10:00"
        };
        report["time"] = format!("{time}:00.000Z").into();
        report["run_id"] = format!("{seed:02}{:030}", 0).into();
        report["labels"] = json!({"arm": "with-warmup-and-decay", "seed": seed.to_string()});
        let command =
            format!("python train.py --config configs/large.yaml --seed {seed} --epochs 90");
        report["command"] = command.split(' ').collect();
        (report["host"]["name"], report["user"]) = ("node7".into(), "ana".into());
        rig.write(&format!("res/{seed}.json"), report.to_string());
    }
    rig
}

#[test]
fn what_all_runs_share_is_said_once() {
    let rig = seeds("2027-01-04T09:00");
    let shown = rig.sh("COLUMNS=80 gpurun report list res").ok().prints(
        "
In common: started on 2027-01-04, 1x RTX A6000, host node7, user ana,
  arm=with-warmup-and-decay
Command: python train.py --config configs/large.yaml ... --epochs 90
",
    );
    let lines: Vec<&str> = shown.stdout.lines().take(3).collect();
    let expected = [
        "RUN       UTC    END   TOOK  GPU-H  PEAK MIB   KWH  LABELS, COMMAND",
        "01000000  09:00  ok   1h00m   1.00     18640  0.50  seed=1 --seed 1",
        "10000000  10:00  ok   1h00m   1.00     18640  0.50  seed=10 --seed 10",
    ];
    assert_eq!(lines, expected);
    seeds("2027-01-03T23:00")
        .sh("COLUMNS=80 gpurun report list res")
        .prints("01000000  01-03 23:00  ok")
        .prints("In common: started in 2027, 1x RTX A6000");
}

#[test]
fn figures_give_way_to_labels_and_any_width_will_do() {
    let rig = seeds("2027-01-04T09:00");
    let long = "a-name-of-fifty-characters-that-tells-a-run-apart";
    launch_as(&rig, &format!("--label arm={long}"), "res/x.json", finished);
    rig.sh("COLUMNS=80 gpurun report list --where labels.seed= res")
        .prints("arm=a-name-of-fifty-characters-that");
    rig.sh("COLUMNS=100 gpurun report list res").prints(long);
    for width in [1, 20, 40, 60, 80, 200] {
        let shown = rig.sh(&format!("COLUMNS={width} gpurun report list res"));
        let widest = shown.ok().stdout.lines().take(32).map(str::len).max();
        assert!(widest <= Some(width.max(25)), "{width} {widest:?}");
    }
}

#[test]
fn a_pipe_and_verbose_cut_nothing() {
    let rig = seeds("2027-01-04T09:00");
    let row = "07000000  2027-01-04 10:00  ok   1h00m  1x RTX A6000   1.00     18640  0.50  node7  ana   \
               arm=with-warmup-and-decay seed=7 python train.py --config configs/large.yaml --seed 7 --epochs 90";
    rig.sh("gpurun report list res").prints(row);
    for line in ["gpurun report list -v res", "gpurun -v report list res"] {
        let shown = rig.on_terminal(line).wait_for_end();
        assert!(shown.contains(row), "{shown}");
    }
}

#[test]
fn load_waiting_time_and_log_are_columns() {
    let rig = Rig::of(2, A6000);
    for (name, second) in [("a", json!(91)), ("b", Value::Null)] {
        launch_as(&rig, "-n 2", &format!("res/{name}.json"), |report| {
            finished(report);
            report["run"]["gpus"][0]["mean_utilization"] = 41.into();
            report["run"]["gpus"][1]["mean_utilization"] = second;
            report["waited_ms"] = 1500.into();
        });
    }
    rig.sh("gpurun --report res/c.json true > out; gpurun --report res/d.json true > out 2> err")
        .ok();
    assert_eq!(
        column(&rig, "res", "mean_load"),
        json!([66, null, null, null])
    );
    assert_eq!(column(&rig, "res", "waited_seconds")[0], 1.5);
    let [out, err] = ["out", "err"].map(|name| rig.path(name).canonicalize().unwrap());
    assert_eq!(column(&rig, "res", "log"), json!([null, null, out, err]));
}

#[test]
fn runs_are_chosen_by_any_field_and_by_time() {
    let rig = sweep();
    let cases: [(&str, &[u8]); 20] = [
        ("--where labels.arm=base", &[1, 2]),
        ("--where labels.arm=new --where exit_code=0", &[3]),
        ("--where gpu_count=2", &[2]),
        ("--where 'name=a100-sxm4-80gb'", &[3, 4]),
        ("--where physical_index=1", &[2]),
        ("--where run.state=running", &[4]),
        ("--where labels.seed=", &[5, 6]),
        ("--where labels.arm=none", &[]),
        ("--where 'end!=ok'", &[2, 4, 5, 6]),
        ("--where 'end!=ok' --where 'end != NOT_STARTED'", &[2, 4, 5]),
        ("--where 'exit_code!=0'", &[2, 4, 5, 6]),
        ("--where 'labels.seed!=9'", &[2, 4, 5, 6]),
        ("--where 'labels.seed!='", &[1, 2, 3, 4]),
        ("--where 'physical_index!=1'", &[1, 3, 4, 5, 6]),
        ("--where 'state!=null'", &[1, 2, 3, 4]),
        ("--where simulated=False", &[1, 2, 3, 4, 5, 6]),
        ("--where 'labels.arm=a!=b'", &[]),
        ("--since 2020-01-03", &[3, 4, 5, 6]),
        ("--since '2020-01-03 10:01'", &[4, 5, 6]),
        ("--since 7d", &[5, 6]),
    ];
    for (arguments, days) in cases {
        let paths: Value = days.iter().map(|day| format!("res/{day}.json")).collect();
        assert_eq!(
            column(&rig, &format!("{arguments} res"), "path"),
            paths,
            "{arguments}"
        );
    }
    for unclear in [
        "01/02/2020",
        "2026-12-1",
        "2026-1-01",
        "2026-02-30",
        "2026-12-01T9",
        "2026-12-01T09:00[Asia/Tokyo]",
    ] {
        rig.sh(&format!("gpurun report list --since '{unclear}' res"))
            .refuses(125, "such as 2027-01-04");
    }
    rig.sh("gpurun report list --where 'exit_code>=1' res")
        .refuses(125, "there is no other test");
    for slip in ["--where labels.amr=base", "--by labels.amr"] {
        rig.sh(&format!("gpurun report list {slip} res"))
            .says("no run has the label amr");
    }
}

#[test]
fn a_value_that_a_field_cannot_have_is_an_error() {
    let cases = [
        (
            "state=failed",
            "state is one of exited, signalled, running; did you mean end=failed?",
        ),
        (
            "run.state!=crashed",
            "one of exited, signalled, running; did you mean end=failed?",
        ),
        (
            "end=fail",
            "ok, unknown, running, failed; did you mean end=failed?",
        ),
        ("end=", "end is one of not_started, ok"),
        ("end=refused", "did you mean end=not_started?"),
        (
            "outcome=x",
            "outcome is one of launched, refused, exec_failed, dry_run\n",
        ),
        ("outcome=success", "did you mean end=ok?"),
        ("dirty=yes", "dirty is one of true, false"),
        ("simulated=1", "simulated is one of true, false"),
        ("gpus[0].ecc=on", "is one of true, false"),
        ("vendor=intel", "vendor is one of nvidia, amd"),
        (
            "exit_code=failed",
            "exit_code is a number; did you mean end=failed?",
        ),
        ("exit_code==1", "exit_code is a number"),
        ("total_memory_mib=48GiB", "total_memory_mib is a number"),
    ];
    for (condition, message) in cases {
        Rig::bare()
            .sh(&format!("gpurun report list --where '{condition}' ."))
            .refuses(125, message);
    }
}

#[test]
fn every_value_of_a_stored_report_can_be_asked_for() {
    fn leaves(path: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => (fields.iter())
                .for_each(|(key, inner)| leaves(&format!("{path}.{key}"), inner, found)),
            Value::Array(items) => items.iter().for_each(|item| leaves(path, item, found)),
            Value::String(text) => found.push(format!("--where={}={text}", &path[1..])),
            Value::Null => {}
            other => found.push(format!("--where={}={other}", &path[1..])),
        }
    }
    let path = "tests/formats/1-in-full/interrupted.json";
    let mut report: Value = serde_json::from_str(&document(path)).unwrap();
    // The column of this name is the whole line.
    report["command"].take();
    let mut conditions = Vec::new();
    leaves("", &report, &mut conditions);
    let rig = Rig::bare();
    rig.write("r.json", document(path));
    let mut list = rig.command(env!("CARGO_BIN_EXE_gpurun"));
    list.args(["report", "list", "--csv", "r.json"])
        .args(conditions);
    Run::new("list", list.output().unwrap())
        .ok()
        .prints("r.json");
}

#[test]
fn a_word_that_is_no_field_is_offered_as_a_label() {
    for arguments in [
        "report list --by arm",
        "report list --where arm=a",
        "verify --same arm",
    ] {
        Rig::bare()
            .sh(&format!("gpurun {arguments} ."))
            .refuses(125, "did you mean labels.arm?");
    }
    for key in ["seed", "lr", "model", "dataset", "task", "Names"] {
        Rig::bare()
            .sh(&format!("gpurun report list --by {key} ."))
            .refuses(125, &format!("labels.{key}"));
    }
}

#[test]
fn groups_have_their_own_totals() {
    let rig = sweep();
    let csv = rig.sh("gpurun report list --by labels.seed --csv res").ok();
    let expected = "\
labels.seed,runs,failed,unknown,gpu_hours,energy_kwh,running,simulated,still_running,without_hours,without_energy,not_started
9,2,0,0,6.0,3.0,0,0,0,0,0,0
10,2,1,1,3.5,1.75,0,0,1,0,0,0
,1,0,1,,,0,0,0,1,1,1
";
    assert_eq!(csv.stdout, expected);
    let groups = &listing(&rig, "--by labels.arm,gpu_name res")["groups"];
    let figures = pick(&groups[1], &["labels.arm", "gpu_name", "gpu_hours"]);
    assert_eq!(figures, json!(["new", "NVIDIA A100-SXM4-80GB", 4.5]));
    rig.sh("gpurun report list --by labels.arm res")
        .prints("base           2       1        0       5.00        2.50");
}

#[test]
fn with_no_path_it_reads_where_a_launch_would_write() {
    let rig = Rig::of(1, A6000);
    rig.sh("gpurun report list")
        .ok()
        .says("no report in gpurun-reports");
    assert_eq!(listing(&rig, "")["runs"], json!([]));
    rig.sh("gpurun true; GPURUN_REPORT_DIR=other gpurun false");
    assert_eq!(column(&rig, "", "command"), json!(["true"]));
    rig.sh("GPURUN_REPORT_DIR=other gpurun report list")
        .prints(" false\n");
    rig.sh("gpurun report list nowhere")
        .refuses(125, "cannot read report nowhere");
    rig.sh("head -c 300 gpurun-reports/* > other/cut.json; gpurun report list other")
        .ok()
        .says("other/cut.json is left out: it is cut short")
        .prints("1 run:");
}

#[test]
fn reports_of_the_first_format_and_of_six_fields_are_listed() {
    let rig = Rig::bare();
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/reports");
    let totals = &listing(&rig, &format!("'{old}'"))["totals"];
    let counts = pick(
        totals,
        &["runs", "unknown", "not_started", "simulated", "gpu_hours"],
    );
    assert_eq!(counts, json!([7, 7, 3, 1, null]));
    for name in ["a", "b"] {
        rig.write(
            &format!("six/{name}.json"),
            &code_blocks("docs/reports.md", "json")[0],
        );
    }
    let run = &listing(&rig, "six")["runs"][1];
    let known = pick(run, &["run_id", "profile", "gpu_name", "path"]);
    assert_eq!(
        known,
        json!([null, "a6000", "NVIDIA RTX A6000", "six/b.json"])
    );
    rig.sh("gpurun report list six")
        .prints("1x RTX A6000  six/a.json");
}

const AWKWARD_LABELS: &str = r#"--label a='=1+1' --label b=-0.5 --label c=@x --label d=+1e3 --label e=-inf --label f='é, "x"' --label g="$(printf 'x\033[2J')""#;

#[test]
fn text_stays_text_in_a_spreadsheet_and_on_a_terminal() {
    let rig = Rig::of(1, A6000);
    launch_as(&rig, AWKWARD_LABELS, "r.json", |it| {
        it["command"] = json!(["-x", "a b"])
    });
    rig.sh("gpurun report list --csv r.json")
        .prints(",'-x 'a b',r.json,")
        .prints(r#",'=1+1,-0.5,'@x,+1e3,'-inf,"é, ""x""",x\u{1b}[2J"#);
    for form in ["", "--by labels.g", "--json"] {
        rig.sh(&format!("COLUMNS=300 gpurun report list {form} r.json"))
            .prints("[2J")
            .hides("\x1b");
    }
    assert_eq!(column(&rig, "r.json", "labels.a"), json!(["=1+1"]));

    // JSON itself allows this control character, which a terminal takes for the start of an escape.
    launch_as(&rig, "--label a=\u{9b}2J", "c1.json", |_| {});
    for subcommand in ["report list", "verify --same labels.a"] {
        rig.sh(&format!("gpurun {subcommand} --json c1.json"))
            .prints(r"\u009b2J")
            .hides("\u{9b}");
    }
}

#[test]
#[ignore = "needs python3 with pandas"]
fn pandas_reads_the_csv_as_it_is() {
    let rig = sweep();
    launch_as(&rig, AWKWARD_LABELS, "res/7.json", |it| {
        built_from(it, true, "2.5")
    });
    let script = "
import pandas
runs = pandas.read_csv('runs.csv')
print(len(runs), runs.gpu_hours.sum(), runs['labels.seed'].max(), runs['labels.b'].sum())
print(runs['labels.f'].iloc[-1], runs.dirty.iloc[-1] is True, pandas.to_datetime(runs.time).min())
";
    rig.write("read.py", script);
    rig.sh("gpurun report list --csv res > runs.csv && python3 read.py")
        .ok()
        .prints("7 9.5 10.0 -0.5\né, \"x\" True 2020-01-01 10:00:00+00:00\n");
}

#[test]
fn a_long_listing_shows_its_progress_on_a_terminal_alone() {
    let rig = Rig::of(1, A6000);
    rig.launch("--report r.json").ok();
    let slowly =
        "mkfifo slow; (exec 3> slow; sleep 0.3; cat r.json >&3) & gpurun report list slow; rm slow";
    assert!(
        rig.on_terminal(slowly)
            .wait_for_end()
            .contains("read 1 file")
    );
    assert_eq!(rig.sh(slowly).prints("1 run:").stderr, "");
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let rig = sweep();
    for form in ["", "--csv", "--json"] {
        rig.sh(&format!("gpurun report list {form} res > /dev/full"))
            .refuses(125, "No space left on device");
    }
}

#[test]
fn a_time_with_an_offset_is_the_same_instant_in_utc() {
    let rig = Rig::bare();
    let report = document("tests/formats/1-watched/exited.json");
    for time in [
        "2026-12-25T22:22:36.962+05:30",
        "2026-12-25T11:52:36.962-0500",
        "2026-12-25 16:52:36.962Z",
        "2026-12-26T01:52:36.962+09",
    ] {
        rig.write("r.json", report.replace("2026-12-25T16:52:36.962Z", time));
        let since = |time: &str| {
            rig.sh(&format!("gpurun report list --csv --since {time} r.json"))
                .ok()
        };
        since("2026-12-25T16:52").prints(",2026-12-25T16:52:36.962Z,");
        since("2026-12-25T17:52:00.0+01:00").prints("r.json");
        since("2026-12-25T16:53").hides("r.json");
        since("2026-12-25T15:53-01:00").hides("r.json");
    }
    for time in [
        "9999-12-31T23:59:59-05:00",
        "1970-01-01T00:00:00+05:00",
        "soon",
    ] {
        rig.write("r.json", report.replace("2026-12-25T16:52:36.962Z", time));
        let listed = rig.sh("gpurun report list --json r.json").ok().json();
        assert!(listed["runs"][0]["time"].is_null());
    }
}

#[test]
fn where_takes_the_start_of_an_id_as_a_listing_shows_it() {
    let rig = Rig::of(1, A6000);
    let report = launch_as(&rig, "", "res/a.json", |it| built_from(it, false, "2.5"));
    launch_as(&rig, "", "res/b.json", |_| {});
    let run_id = report["run_id"].as_str().unwrap();
    for (field, id) in [("run_id", run_id), ("commit", COMMIT)] {
        let arguments = format!("--where {field}={} res", &id[..8]);
        assert_eq!(column(&rig, &arguments, "path"), json!(["res/a.json"]));
    }
}
