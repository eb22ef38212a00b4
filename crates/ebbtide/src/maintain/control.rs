//! `ebbtide maintain pause`, `resume` and `cancel`.

use std::time::Duration;

use ebbtide_control::maintenance::{MaintenanceOptions, control_write};
use ebbtide_domain::duration::after;
use ebbtide_domain::{Outcome, RunControl, RunHeader, find_header};
use ebbtide_drain::DrainSettings;
use ebbtide_report::to_stdout;
use jiff::Timestamp;

use super::Session;
use crate::cli::{Cli, MaintainCommand, RunName};
use crate::exit::{ExitStatus, NotStarted};
use crate::setup::configuration;

/// The run's process writes to the same Node, so a conflict is usual.
const MAX_ATTEMPTS: usize = 30;
const RETRY_DELAY: Duration = Duration::from_millis(300);

pub async fn run(cli: &Cli, command: &MaintainCommand) -> Result<ExitStatus, NotStarted> {
    let (control, RunName { run }) = match command {
        MaintainCommand::Pause(name) => (RunControl::Pause, name),
        MaintainCommand::Resume(name) => (RunControl::Run, name),
        MaintainCommand::Cancel(name) => (RunControl::Cancel, name),
    };
    let session = Session::open(cli, configuration(cli)?).await?;
    let header = read_header(&session, run);
    write(&session, run, control).await?;
    let is_resource = !header.resource.is_empty();
    let has_process = is_resource || control == RunControl::Pause || is_alive(&session, run, &header).await;
    if is_resource && control == RunControl::Run {
        session.cluster.unsuspend_maintenance(run).await.map_err(|error| NotStarted::failed("Rejected", error))?;
    }
    to_stdout(&match (control, has_process) {
        (RunControl::Pause, _) => format!("Run {run} is paused. The nodes that are in progress will be finished."),
        (RunControl::Run, true) => format!("Run {run} goes on."),
        (RunControl::Run, false) => {
            let why = format!("no process is working on run {run}; to go on, run its command again with --name {run}");
            return Err(NotStarted::failed("RunAbandoned", why));
        }
        (RunControl::Cancel, true) => format!("Run {run} is cancelled. Its process will leave no node half done."),
        (RunControl::Cancel, false) => {
            let report = session.drive(cli, MaintenanceOptions::finishing(run.clone(), session.owner())).await?;
            super::print(cli, &report);
            return Ok(if report.stall().is_some() { ExitStatus::Failed } else { ExitStatus::Done });
        }
    });
    Ok(ExitStatus::Done)
}

fn read_header(session: &Session, run: &str) -> RunHeader {
    find_header(&session.nodes.read().objects, run).map(|(_, header)| header.clone()).unwrap_or_default()
}

/// A lease outlasts a process that is killed, so only a write shows that one is there.
async fn is_alive(session: &Session, run: &str, before: &RunHeader) -> bool {
    let Some(lease) = &before.driver else { return false };
    let limit = lease.expires.min(after(Timestamp::now(), DrainSettings::LONGEST_LEASE));
    while Timestamp::now() < limit {
        let now = read_header(session, run);
        if (&now.driver, &now.wait) != (&before.driver, &before.wait) {
            return true;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    false
}

async fn write(session: &Session, run: &str, control: RunControl) -> Result<(), NotStarted> {
    let mut last = String::from("the Node keeps changing");
    for _ in 0..MAX_ATTEMPTS {
        let action = control_write(&session.nodes.read().objects, run, control);
        match session.cluster.perform(&action.map_err(|error| NotStarted::failed("InvalidRun", error))?).await {
            Outcome::Done => return Ok(()),
            Outcome::Rejected(why) => return Err(NotStarted::failed("Rejected", why)),
            Outcome::Unavailable { reason, .. } => last = reason,
            _ => {}
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
    Err(NotStarted::failed("StateUnavailable", format!("cannot change run {run}: {last}")))
}
