//! `ebbtide status` as one screen of text.

use ebbtide_control::status::{ClusterStatus, NodeOut};
use ebbtide_domain::StatusReason;
use jiff::Timestamp;

use crate::lines::{elapsed, explained, explanation};
use crate::{columns, plain};

/// A longer section shows first what needs a person. `-o json` has all.
const MAX_ROWS: usize = 25;

struct Row<'a> {
    cells: Vec<String>,
    wait: Option<&'a StatusReason>,
    needs_person: bool,
}

fn section<'a>(title: &str, head: &[&str], rows: impl Iterator<Item = Row<'a>>, now: Timestamp) -> Vec<String> {
    let mut rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return Vec::new();
    }
    rows.sort_by_key(|row| !row.needs_person);
    let hidden = rows.split_off(rows.len().min(MAX_ROWS)).len();
    let cell = |text: &String| if text.is_empty() { "-".into() } else { plain(text) };
    let head = Vec::from_iter(head.iter().map(ToString::to_string));
    let table =
        columns(&Vec::from_iter([head].into_iter().chain(rows.iter().map(|row| row.cells.iter().map(cell).collect()))));
    let mut lines = vec![format!("{title}:"), format!("  {}", table[0])];
    for (row, text) in rows.iter().zip(&table[1..]) {
        lines.push(format!("{} {text}", if row.needs_person { "!" } else { " " }));
        lines.extend(row.wait.map(|wait| {
            let since = wait.from.map(|from| format!("for {}: ", elapsed(from, now))).unwrap_or_default();
            format!("    {since}{}", explained(&explanation(wait)))
        }));
    }
    lines.extend((hidden > 0).then(|| format!("  and {hidden} more")));
    lines.push(String::new());
    lines
}

pub fn status(status: &ClusterStatus, now: Timestamp) -> Vec<String> {
    let age = |since: Option<Timestamp>| since.map(|since| elapsed(since, now)).unwrap_or_default();
    let cells = |node: &NodeOut| {
        let ready = if node.ready { "yes" } else { "no" };
        vec![
            node.name.clone(),
            node.step.clone(),
            age(node.since),
            ready.into(),
            node.by.join(", "),
            node.reason.clone(),
        ]
    };
    let nodes = |title, nodes: &[NodeOut], in_service: bool| {
        let rows = nodes.iter().filter(|it| it.in_service == in_service);
        let rows = rows.map(|it| Row { cells: cells(it), wait: it.wait.as_ref(), needs_person: it.needs_person });
        section(title, &["NODE", "STEP", "SINCE", "READY", "BY", "REASON"], rows, now)
    };
    let runs = status.runs.iter().map(|run| {
        let done = format!("{}/{}", run.done, run.total);
        let cells = vec![run.name.clone(), run.state.clone(), age(run.since), done, run.action.clone(), run.by.clone()];
        Row { cells, wait: run.wait.as_ref(), needs_person: run.needs_person }
    });
    let drains = status.drains.iter().map(|drain| Row {
        cells: vec![drain.name.clone(), <&str>::from(drain.phase).into()],
        wait: drain.wait.as_ref(),
        needs_person: drain.needs_person,
    });
    let repairs = status.repairs.iter().map(|state| {
        let (repair, held) = (&state.repair, if state.holds_git_ops { "held" } else { "" });
        let ends = match state.needs_person {
            true => "overdue: run ebbtide budgets restore".into(),
            false => format!("in {}", elapsed(now, repair.until)),
        };
        let cells = vec![repair.pdb.to_string(), repair.remedy.to_string(), age(Some(repair.since)), held.into(), ends];
        Row { cells, wait: None, needs_person: state.needs_person }
    });
    let mut lines = [
        nodes("Out of service through ebbtide", &status.nodes, false),
        nodes("In service, but not finished", &status.nodes, true),
        section("Maintenance runs", &["RUN", "STATE", "SINCE", "DONE", "ACTION", "BY"], runs, now),
        section("Drains that have not begun", &["DRAIN", "PHASE"], drains, now),
        nodes("Out of service otherwise", &status.others, false),
        section("PDB repairs", &["PDB", "REMEDY", "SINCE", "GITOPS", "ENDS"], repairs, now),
    ]
    .concat();
    lines.extend(status.unread.iter().map(|why| format!("Not read: {}", plain(why))));
    let in_service = status.total_nodes - status.nodes.iter().chain(&status.others).filter(|it| !it.in_service).count();
    let verdict = if status.needs_person { "What is marked with ! needs a person." } else { "Nothing needs a person." };
    lines.push(format!("{in_service} of {} nodes are in service. {verdict}", status.total_nodes));
    lines
}
