//! What fits on a terminal, and what a pipe gets.

use unicode_width::UnicodeWidthStr;

use crate::rig::*;

/// What `gpurun list` shows on a terminal of that many columns.
fn on_screen(rig: &Rig, columns: usize, options: &str) -> String {
    let list = format!("NO_COLOR=1 LANG=C.UTF-8 gpurun list {options}");
    let terminal = rig.on_terminal(&format!("stty cols {columns} <&1; {list}"));
    terminal.wait_for_end().replace('\r', "")
}

#[test]
fn no_line_is_wider_than_the_terminal_and_a_pipe_loses_nothing() {
    let long = "模型".repeat(60);
    for count in [1, 8, 63] {
        let rig = Rig::of(count, H100);
        rig.write("job", "echo STARTED; read line");
        let command = format!("--label note={} sh job {long} the-end", "x".repeat(100));
        let job = rig
            .spawn(&format!("exec gpurun -d 0 --memory 9G {command}"))
            .started();
        let _waiter = rig.queue("-d 0 --wait");
        let mut cards = vec![H100.to_owned(); count];
        cards[0] += &format!(";procs={}:70000,9999977:900;used=70900;load=100", job.pid());
        cards[count - 1] += ";name=NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition";
        rig.set_cards(&cards);
        for columns in [50, 60, 80, 119, 120, 160] {
            for options in ["", "-p a100", "--memory 70G"] {
                let shown = on_screen(&rig, columns, options);
                let fits = shown.lines().all(|line| line.width() <= columns);
                assert!(fits, "at {columns}:\n{shown}");
                assert!(shown.contains(" 69.2/79.6  100%  "), "{shown}");
            }
        }
        let whole = format!("'{long}' the-end  [note={}]", "x".repeat(100));
        rig.sh("COLUMNS=80 gpurun list")
            .prints(&whole)
            .prints(&uuid(count - 1))
            .prints(" #");
        assert!(on_screen(&rig, 80, "-v").contains(&whole));
    }
}

#[test]
fn many_empty_gpus_that_are_alike_share_a_line() {
    let rig = Rig::of(63, A6000);
    let _job = rig.hold("-d 30");
    let shown = on_screen(&rig, 80, "-q");
    let ids = shown.lines().filter(|line| line.contains("A6000"));
    let ids: Vec<_> = ids
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert_eq!(ids, ["0-29", "30", "31-62"]);
    assert_eq!(rig.sh("gpurun list").stdout.matches("A6000").count(), 63);
}

#[test]
fn a_long_queue_and_a_crowded_gpu_stay_short() {
    let rig = Rig::of(1, A6000);
    let _shares: Vec<_> = (0..11).map(|_| rig.hold("--memory 1G")).collect();
    let waiters: Vec<_> = (0..30).map(|_| rig.queue("--wait")).collect();
    let shown = on_screen(&rig, 80, "-q");
    assert!(shown.contains("and 3 more; -v shows all"), "{shown}");
    let (_, queue) = shown.split_once("Waiting: 30\n").unwrap();
    let [summary, pids, "THE END"] = queue.lines().collect::<Vec<_>>()[..] else {
        panic!("{queue}");
    };
    assert!(summary.contains(": 30 runs of sh, from place 1 for GPU 0"));

    let all: Vec<String> = (waiters.iter())
        .map(|waiter| waiter.pid().to_string())
        .collect();
    let (listed, rest) = pids.split_once(" and ").unwrap();
    let listed: Vec<&str> = listed.split_whitespace().skip(1).collect();
    assert_eq!(listed, all[..listed.len()]);
    assert!(rest.starts_with(&format!("{} more", 30 - listed.len())));
    rig.sh("gpurun list")
        .prints(&format!("pids {}\n", all.join(" ")));
}

#[test]
fn an_amd_gpu_has_its_load() {
    let rig = Rig::bare().amd(&[amd::mi210(0)]);
    rig.sh("for card in root/sys/bus/pci/devices/*; do echo 73 > $card/gpu_busy_percent; done")
        .ok();
    rig.sh("gpurun list").prints("  73%  free");
}
