//! Wires `ebbtide maintain`.

mod control;

use std::fs;

use ebbtide_cluster::{Caller, Cluster, WatchCache};
use ebbtide_control::maintenance::{
    GateKind, MaintenanceOptions, MaintenanceReason, MaintenanceReport, MaintenanceResponse, MaintenanceRun,
    NodeAction, RunOwner, default_run_name,
};
use ebbtide_domain::{Explanation, Job, Node, Outcome, RunEnd, find_header};
use ebbtide_fabric::Witnesses;
use ebbtide_model::maintenance::{DryRun, affordable_steps, forecast};
use ebbtide_report::maintenance::{RunView, summary, table};
use ebbtide_report::{maintenance_html, print_error, to_stderr, to_stdout};
use ebbtide_server::maintenance::{RunDriver, perform};
use jiff::Timestamp;

use crate::cli::{Cli, MaintainFlags, Output};
use crate::config::Config;
use crate::exit::{ExitStatus, NotStarted};
use crate::setup::{configuration, connect, own_pod, process_id, saved_cluster, synced_nodes};
use crate::{notify, plan, report_file, signals};

pub async fn run(cli: &Cli, flags: &MaintainFlags) -> ExitStatus {
    let result = match &flags.control {
        Some(command) => control::run(cli, command).await,
        None => maintain(cli, flags).await,
    };
    result.unwrap_or_else(|NotStarted { status, code, message }| {
        print_error(&message);
        if cli.output == Output::Json {
            let (problems, now) = (vec![Explanation::plain(code, message)], Timestamp::now());
            let report = MaintenanceReport {
                outcome: Some(RunEnd::Failed),
                problems,
                started: now,
                finished: now,
                ..Default::default()
            };
            to_stdout(&ebbtide_report::json(&report));
        }
        status
    })
}

async fn maintain(cli: &Cli, flags: &MaintainFlags) -> Result<ExitStatus, NotStarted> {
    flags.report.as_deref().map_or(Ok(()), report_file::check).map_err(NotStarted::configuration)?;
    let config = configuration(cli)?;
    let mut options = options(flags, &config).map_err(NotStarted::configuration)?;
    let report = if flags.dry_run.0.is_some() {
        dry_run(cli, flags, &config, options).await?
    } else {
        let session = Session::open(cli, config).await?;
        (options.owner, options.drain.own_pod) = (session.owner(), own_pod(session.caller.clone()));
        {
            let nodes = &session.nodes.read().objects;
            options.name = flags.name.clone().unwrap_or_else(|| default_run_name(nodes, &options, Timestamp::now()));
            let name = &options.name;
            match find_header(nodes, name).map(|(_, header)| (header.end, header.began)) {
                Some((Some(RunEnd::Done), began)) => {
                    to_stderr(&format!("Run {name}, which began at {began:.0}, has ended. It does no node twice."));
                }
                Some((_, began)) => to_stderr(&format!("Going on with run {name}, which began at {began:.0}.")),
                None if options.drain.targets.among(nodes).is_ok() => to_stderr(&format!("Starting run {name}.")),
                None => {}
            }
        }
        session.drive(cli, options).await?
    };
    if let Some(path) = &flags.report {
        report_file::write(path, &maintenance_html(&report));
    }
    print(cli, &report);
    Ok(match report.outcome {
        Some(RunEnd::Done) => ExitStatus::Done,
        Some(RunEnd::Incomplete) => ExitStatus::Blocked,
        _ if report.forecast.is_some() => ExitStatus::Blocked,
        _ => ExitStatus::Failed,
    })
}

fn print(cli: &Cli, report: &MaintenanceReport) {
    match cli.output {
        Output::Json => to_stdout(&ebbtide_report::json(report)),
        Output::Text => table(report).iter().for_each(|line| to_stdout(line)),
    }
    summary(report).iter().for_each(|line| to_stderr(line));
}

fn options(flags: &MaintainFlags, config: &Config) -> Result<MaintenanceOptions, String> {
    if !flags.saved.files.is_empty() && flags.dry_run.0.is_none() {
        return Err("--filename needs --dry-run".into());
    }
    let mut action = match flags.action.as_deref().or(flags.reboot.then_some(NodeAction::REBOOT)) {
        Some(name) => config.maintenance().action(name)?,
        None => config.maintenance().command(flags.command.clone()),
    };
    action.reboots |= flags.expect_reboot;
    if flags.saved.files.is_empty() {
        action.command().map_or(Ok(()), |command| check_command("the action", command))?;
        for gate in &config.maintenance().gates {
            if let Some(GateKind::Command(command)) = gate.kind() {
                check_command(&format!("gate {}", gate.name), command)?;
            }
        }
    }
    let (name, owner) =
        (flags.name.clone().unwrap_or("dry-run".into()), RunOwner::Command { user: String::new(), machine: None });
    Ok(MaintenanceOptions {
        drain: flags.each.spec(flags.targets()),
        on_failure: flags.each.on_failure,
        action: Some(action),
        by: flags.by.clone(),
        max_parallel: flags.max_parallel,
        max_failures: flags.max_failures,
        windows: flags.window.clone(),
        ..MaintenanceOptions::finishing(name, owner)
    })
}

/// Refuses what would fail, or do the wrong thing, only once a node is drained.
fn check_command(owner: &str, command: &[String]) -> Result<(), String> {
    let program = command.first().map_or("", String::as_str);
    // Its arguments may hold secrets, and a whole command line may have been written as the first word.
    let first_word = program.split_whitespace().next().unwrap_or_default();
    if !(first_word == program && program.contains("{node}")) && which::which(program).is_err() {
        let why = if first_word == program { "is not found" } else { "and its arguments must be separate words" };
        return Err(format!("the program {first_word:?} of {owner} {why}; a command runs here, with no shell"));
    }
    let is_misspelt = |word: &String| word.replace("${", "").to_lowercase().replace(' ', "").contains("{node");
    match command.iter().any(is_misspelt) && !command.iter().any(|word| word.contains("{node}")) {
        true => Err(format!("the command of {owner} has an unknown placeholder; the node's name is {{node}}")),
        false => Ok(()),
    }
}

async fn dry_run(
    cli: &Cli,
    flags: &MaintainFlags,
    config: &Config,
    options: MaintenanceOptions,
) -> Result<MaintenanceReport, NotStarted> {
    let witnesses = config.witnesses(&options.drain.skipped_witnesses).map_err(NotStarted::configuration)?;
    let witnesses = Vec::from_iter(witnesses.into_iter().map(|witness| witness.name));
    let cluster = if flags.saved.files.is_empty() { Some(connect(cli).await?) } else { None };
    let inventory = match &cluster {
        Some(cluster) => plan::read_cluster(cluster, &options.drain, &config.settings().hand_offs).await?,
        None => saved_cluster(&flags.saved.files)?,
    };
    let settings = (config.maintenance(), config.settings(), config.controller.clone().unwrap_or_default());
    let steps = affordable_steps(&inventory);
    let DryRun { mut report, pod_check } = forecast(inventory, options, settings, &witnesses, Timestamp::now(), steps);
    if let Some((cluster, request)) = cluster.zip(pod_check)
        && let MaintenanceResponse::Api(Outcome::Rejected(why)) =
            perform(&cluster, &config.maintenance(), request).await
    {
        report.problems.push(MaintenanceReason::PodRefused(why).explain());
        report.outcome = Some(RunEnd::Failed);
    }
    Ok(report)
}

/// A connection, with the Nodes read.
struct Session {
    config: Config,
    cluster: Cluster,
    caller: Caller,
    nodes: WatchCache<Node, String>,
}

impl Session {
    async fn open(cli: &Cli, config: Config) -> Result<Self, NotStarted> {
        let (cluster, caller) = Cluster::connect_with_caller(&cli.connection.connection()).await?;
        Ok(Self { nodes: synced_nodes(&cluster).await?, config, cluster, caller })
    }

    fn owner(&self) -> RunOwner {
        let kernel = |name: &str| Some(fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().to_owned());
        let user = self.caller.name.clone().unwrap_or("a command".into());
        RunOwner::Command { user, machine: kernel("hostname").zip(kernel("random/boot_id")) }
    }

    async fn drive(&self, cli: &Cli, options: MaintenanceOptions) -> Result<MaintenanceReport, NotStarted> {
        let (config, skipped) = (&self.config, &options.drain.skipped_witnesses);
        let witnesses = Witnesses::start(&config.witnesses(skipped).map_err(NotStarted::configuration)?);
        let (settings, limits) = (config.settings().skipping(skipped), config.controller.clone().unwrap_or_default());
        let run = MaintenanceRun::new(options, config.maintenance(), settings.clone(), limits, process_id());
        let notifier = notify::start(cli, config, &self.cluster);
        // Keeps these caches alive between the nodes' jobs.
        let _caches = (self.cluster.watch_services(), self.cluster.watch_pdbs());
        let mut driver = RunDriver::new(run, &self.cluster, witnesses, settings, &notifier);
        let (mut view, mut interrupts) = (RunView::default(), signals::interrupts());
        loop {
            let progress = driver.step();
            if progress.is_finished {
                drop(view);
                notify::finish(&notifier).await;
                return Ok(progress.report);
            }
            view.show(progress.report);
            tokio::select! {
                () = driver.changed() => {}
                Some(()) = interrupts.recv() => driver.run.interrupt(),
            }
        }
    }
}
