//! Several users who launch from one working folder.

use super::for_everyone;
use crate::rig::*;

const LAB: u32 = 61000;

/// A member of the lab, in the project's folder, whose files are otherwise their own alone.
fn member(rig: &Rig, uid: u32, line: &str) -> Run {
    rig.sh(&format!(
        "cd project; umask 077; setpriv --reuid {uid} --regid {uid} --groups {LAB} {line}"
    ))
}

fn project(mode: &str) -> Rig {
    let rig = for_everyone(&cards![A6000]);
    rig.sh(&format!("install -d -g {LAB} -m {mode} project"))
        .ok();
    rig
}

#[test]
#[ignore = "needs root"]
fn whoever_can_write_to_the_project_can_write_to_its_reports() {
    for mode in ["770", "2775", "3770", "1777"] {
        let rig = project(mode);
        for uid in [61001, 61002] {
            member(&rig, uid, "gpurun env").gets("0");
        }
        assert_eq!(rig.files("project"), ["gpurun-reports"]);
        assert_eq!(rig.files("project/gpurun-reports").len(), 2);
        let made = rig.sh("stat -c '%a %g' project/gpurun-reports");
        assert_eq!(made.stdout, format!("{mode} {LAB}\n"));
        member(&rig, 61001, "gpurun report show").ok();
        member(&rig, 61002, "gpurun report list").ok().prints("env");
    }
}

#[test]
#[ignore = "needs root"]
fn a_folder_that_another_user_has_closed_gets_a_neighbour() {
    let rig = project("1777");
    member(&rig, 61001, "mkdir gpurun-reports").ok();
    member(&rig, 61002, "gpurun env")
        .gets("0")
        .says("report gpurun-reports-61002/");
    member(&rig, 61002, "gpurun report list").ok().prints("env");
    member(&rig, 61001, "gpurun env").says("report gpurun-reports/");
}

#[test]
#[ignore = "needs root"]
fn no_other_folder_is_opened_up() {
    let rig = project("1777");
    member(&rig, 61001, "gpurun --report mine/ true").ok();
    member(&rig, 61001, "sh -c 'cd mine; gpurun true'").ok();
    let modes = rig.sh("stat -c %a project/mine project/mine/gpurun-reports");
    assert_eq!(modes.stdout, "700\n700\n");
}
