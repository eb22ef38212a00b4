//! Handles one SQS message. The message is deleted only after its notice is stored.

use std::time::Duration;

use ebbtide_control::controller::{DrainResource, DrainWrite, InstanceNode};
use ebbtide_control::notice::{
    HookCall, InstanceEvent, LifecycleHook, MessageOutcome, NodeNotices, Notice, NoticeDecision, NoticeEnd,
    decide_notice,
};
use ebbtide_domain::Node;
use ebbtide_notices::queue::{QueueMessage, parse};
use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::queue::SqsQueue;
use crate::notices::NoticeWrite;
use crate::writes::WriteError;

/// After this, SQS redelivers the message.
const HANDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for the watch to deliver the write that caused a conflict.
const CONFLICT_DELAY: Duration = Duration::from_millis(50);

pub type LookupRequest = (String, oneshot::Sender<InstanceNode>);

/// Looks up instances through the leader's loop, which replies only while its caches are current.
#[derive(Clone)]
pub struct InstanceLookup(pub mpsc::UnboundedSender<LookupRequest>);

impl InstanceLookup {
    pub async fn look_up(&self, instance: &str) -> Option<InstanceNode> {
        let (reply, response) = oneshot::channel();
        self.0.send((instance.into(), reply)).ok()?;
        response.await.ok()
    }
}

impl SqsQueue {
    pub(super) async fn handle_message(
        &self,
        body: &str,
        queued: Timestamp,
        lookup: &InstanceLookup,
    ) -> Vec<MessageOutcome> {
        match parse(body, queued) {
            QueueMessage::About(events) => {
                join_all(events.iter().map(|(instance, event)| self.handle_instance(instance, event, lookup))).await
            }
            QueueMessage::Test => vec![MessageOutcome::Test],
            QueueMessage::Irrelevant => vec![MessageOutcome::Irrelevant],
            QueueMessage::Junk => {
                // Its text is not logged, as it may hold a hook's token.
                tracing::warn!(bytes = body.len(), "dropped a message that is not a known event");
                vec![MessageOutcome::Junk]
            }
        }
    }

    async fn handle_instance(&self, instance: &str, event: &InstanceEvent, lookup: &InstanceLookup) -> MessageOutcome {
        let attempts = async {
            while let Some(found) = lookup.look_up(instance).await {
                match self.attempt(event, found).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(WriteError::Conflict) => sleep(CONFLICT_DELAY).await,
                    Err(WriteError::Failed(why)) => return Err(why),
                }
            }
            Err("this replica is no longer the leader".into())
        };
        let ended =
            timeout(HANDLE_TIMEOUT, attempts).await.unwrap_or_else(|_| Err("the API server does not answer".into()));
        ended.unwrap_or_else(|why| {
            tracing::warn!(instance, "cannot handle a message, which stays in the queue: {why}");
            self.metrics.fail(NoticeWrite::Store);
            MessageOutcome::Failed
        })
    }

    async fn attempt(&self, event: &InstanceEvent, found: InstanceNode) -> Result<MessageOutcome, WriteError> {
        let policy = &self.config.policy;
        let InstanceNode::Present(node, drains) = found else {
            return self.without_node(event, matches!(found, InstanceNode::Deleted)).await;
        };
        match event {
            InstanceEvent::Notice(notice) => self.store(notice, None, &node, &drains).await,
            InstanceEvent::Terminating(notice, hook) => {
                let hook = LifecycleHook { timeout_seconds: self.hook_timeout(hook).await, ..hook.clone() };
                let notice = notice.clone().due_at(hook.deadline(notice.announced, self.sqs.heartbeat_until.0));
                self.store(&notice, Some(&hook), &node, &drains).await
            }
            InstanceEvent::State(notice, power) => {
                if self.config.out_of_service_taint && policy.covers(&node) {
                    self.update_node_notices(&node, |notices| notices.record_power(*power)).await?;
                }
                let Some(notice) = notice else { return Ok(MessageOutcome::Irrelevant) };
                self.store(notice, None, &node, &drains).await
            }
            _ if !policy.covers(&node) => Ok(MessageOutcome::Ignored),
            // Recording the end on the Node removes the Drain, and blocks an older copy that arrives later.
            InstanceEvent::Withdrawn(notice) => {
                self.update_node_notices(&node, |notices| notices.remember_end(&notice.name_on(&node))).await?;
                Ok(MessageOutcome::Withdrawn)
            }
            InstanceEvent::Launching(hook, _) if node.is_ready() => self.complete(hook).await,
            InstanceEvent::Launching(..) => self.without_node(event, true).await,
        }
    }

    /// `was_ours` is whether the instance has had a Node in this cluster.
    async fn without_node(&self, event: &InstanceEvent, was_ours: bool) -> Result<MessageOutcome, WriteError> {
        let is_ours = match event.hook().zip(self.sqs.cluster_tag.as_ref()) {
            _ if was_ours => Some(true),
            Some((hook, tag)) => Some(self.aws.has_tag(&hook.group, tag).await?),
            None => None,
        };
        match (event.without_node(&self.config.policy, is_ours, Timestamp::now()), event.hook()) {
            (MessageOutcome::Completed, Some(hook)) => self.complete(hook).await,
            (outcome, _) => Ok(outcome),
        }
    }

    async fn store(
        &self,
        notice: &Notice,
        hook: Option<&LifecycleHook>,
        node: &Node,
        drains: &[DrainResource],
    ) -> Result<MessageOutcome, WriteError> {
        let name = notice.name_on(node);
        let drain = drains.iter().find(|drain| drain.name == name);
        if drain.is_some_and(|drain| drain.deleting.is_some()) {
            return Ok(MessageOutcome::Waiting);
        }
        if drain.is_some_and(|drain| drain.notice_record.is_none()) {
            return Err(WriteError::Failed(format!("Drain {name} has a record that this release cannot read")));
        }
        let version = drain.map(|drain| drain.version.as_str());
        let stored = drain.and_then(|drain| drain.notice_record.as_deref());
        let decision = decide_notice(&self.config.policy, notice, node, stored, Timestamp::now());
        let outcome = match &decision {
            NoticeDecision::Known => return Ok(MessageOutcome::Duplicate),
            NoticeDecision::Later => return Ok(MessageOutcome::Waiting),
            NoticeDecision::Replace => {
                self.cluster.write_drain(&name, version.unwrap_or_default(), &DrainWrite::Delete).await?;
                self.metrics.end(&name, NoticeEnd::Changed);
                return Ok(MessageOutcome::Waiting);
            }
            NoticeDecision::Ignored => MessageOutcome::Ignored,
            NoticeDecision::Ended(_) => MessageOutcome::Stale,
            NoticeDecision::Store(record) => {
                self.cluster.store_notice(record, hook, version).await.map(|()| MessageOutcome::Stored)?
            }
        };
        if drain.is_none() {
            self.metrics.received(&node.name, notice, &decision);
        }
        Ok(outcome)
    }

    async fn update_node_notices(&self, node: &Node, change: impl FnOnce(&mut NodeNotices)) -> Result<(), WriteError> {
        let before = NodeNotices::of(node).map_err(WriteError::Failed)?;
        let mut notices = before.clone();
        change(&mut notices);
        if notices != before {
            self.cluster.write_node_notices(node, &notices, None).await?;
        }
        Ok(())
    }

    async fn complete(&self, hook: &LifecycleHook) -> Result<MessageOutcome, WriteError> {
        Ok(self.call(hook, HookCall::Complete).await.map(|_| MessageOutcome::Completed)?)
    }

    /// Falls back to `notices.aws.hookTimeout`, so that a missing IAM permission does not block the drain.
    async fn hook_timeout(&self, hook: &LifecycleHook) -> u64 {
        let assumed = self.config.aws.hook_timeout.0.as_secs();
        let warn = |error: &_| tracing::warn!("cannot read the timeout of {hook:?}, and assumes {assumed}s: {error}");
        self.aws.hook_timeout(&hook.group, &hook.name).await.inspect_err(warn).ok().flatten().unwrap_or(assumed)
    }
}
