//! The page of a maintenance run: each node on one time axis.

use ebbtide_control::maintenance::{MaintenanceReport, NodeOutcome, NodeResult};
use ebbtide_domain::{Explanation, NodeStage, RunEnd};
use maud::{Markup, html};

use super::axis::Axis;
use super::badge::Badge;
use super::chart::{chart, draw};
use super::findings::explained;
use super::lanes::{ChartLane, Span, SpanKind};
use crate::lines::{elapsed, explanation};
use crate::maintenance::{outcome, state};
use crate::plain;

pub fn maintenance_html(report: &MaintenanceReport) -> String {
    let (tone, words) = match (report.outcome, report.forecast.is_some()) {
        (Some(RunEnd::Done), true) => ("good", "Nothing in the way"),
        (Some(RunEnd::Done), false) if report.verified => ("good", "Done, verified"),
        (Some(RunEnd::Done), false) => ("doubt", "Done, unverified"),
        (Some(RunEnd::Incomplete), _) => ("doubt", "Incomplete"),
        (Some(RunEnd::Cancelled), _) => ("doubt", "Cancelled"),
        (Some(RunEnd::Interrupted) | None, _) => ("doubt", "Interrupted"),
        (Some(RunEnd::Failed), true) => ("bad", "Would not finish"),
        (Some(RunEnd::Failed), false) => ("bad", "Failed"),
    };
    let lead = html! {
        p.meaning { (outcome(report)) }
        dl.facts {
            div { dt { "Time" } dd { (elapsed(report.started, report.finished)) } }
            div { dt { "Nodes done" } dd { (report.count(NodeOutcome::Done)) small { " of " (report.nodes.len()) } } }
            div { dt { "New boots" } dd { (report.nodes.iter().filter(|node| node.boots.len() > 1).count()) } }
            div { dt { "Action" } dd { (plain(&report.action)) } }
        }
    };
    let axis = Axis::new(report.started, report.started, report.finished);
    let main = html! {
        @for problem in &report.problems { section.card { p.bad { (explained(problem)) } } }
        section.card {
            h2 { "All nodes" }
            (chart(&axis, html! { @for node in &report.nodes { (lane(&axis, report, node)) } }))
            ul.legend {
                @for (class, meaning) in [("step", "draining"), ("stopping", "the action, or the reboot"), ("replacing", "restoring and recovering")] {
                    li { span.bar.(class) {} (meaning) }
                }
                li { span.gone {} "new boot" }
                li.hint { "Open a row for its times and waits." }
            }
        }
        @for node in report.nodes.iter().filter(|node| node.outcome != NodeOutcome::Pending) { (details(report, node)) }
    };
    let kind = if report.forecast.is_some() { "Dry run of maintenance" } else { "Maintenance" };
    super::page(&format!("{kind} {}", report.run), &Badge { tone, words }, report.started, &lead, &main)
}

fn lane(axis: &Axis, report: &MaintenanceReport, node: &NodeResult) -> Markup {
    let spans = node.spans(report.finished).filter_map(|(start, to)| {
        let kind = match start.stage {
            NodeStage::Draining | NodeStage::Undoing => SpanKind::Step,
            NodeStage::Acting | NodeStage::Rebooting => SpanKind::Stopping,
            NodeStage::Restoring | NodeStage::Recovering => SpanKind::Replacing,
            NodeStage::Done | NodeStage::Released => return None,
        };
        Some(Span::new(kind, start.stage.into(), start.at, to))
    });
    let waits: Vec<(_, Explanation)> =
        node.waits.iter().filter_map(|wait| Some((wait.from.zip(wait.to)?, explanation(wait)))).collect();
    let notes = waits
        .iter()
        .map(|((from, to), wait)| Span { reason: Some(wait), ..Span::new(SpanKind::Waiting, "waiting", *from, *to) });
    let booted = node.stages.iter().find(|start| start.stage == NodeStage::Restoring).filter(|_| node.boots.len() > 1);
    let name = node.group.as_ref().map_or_else(|| node.name.clone(), |group| format!("{} ({group})", node.name));
    let ending = state(node, report.forecast.is_some());
    draw(
        axis,
        &ChartLane { name, spans: spans.collect(), notes: notes.collect(), gone: booted.map(|start| start.at), ending },
    )
}

fn details(report: &MaintenanceReport, node: &NodeResult) -> Markup {
    let tone = match node.outcome {
        NodeOutcome::Done if node.is_verified() || report.forecast.is_some() => "good",
        NodeOutcome::Failed => "bad",
        _ => "doubt",
    };
    html! {
        details.card open[node.outcome != NodeOutcome::Done] {
            summary { h2 { "Node " (plain(&node.name)) } " " span.badge.(tone) { (state(node, report.forecast.is_some())) } }
            @if let Some(reason) = &node.reason { p { (explained(&explanation(reason))) } }
            @for reason in &node.unverified { p { "Unverified: " (explained(&explanation(reason))) } }
            @for warning in &node.warnings { p { "Warning: " (explained(&explanation(warning))) } }
            @if !node.boots.is_empty() && report.forecast.is_none() { p.aside { "Boot ID: " code { (plain(&node.boots.join(", then "))) } } }
            @if !node.output.is_empty() { pre { @for line in node.output.lines() { (plain(line)) "\n" } } }
        }
    }
}
