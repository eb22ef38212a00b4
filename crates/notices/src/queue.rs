//! The bodies of SQS messages: EventBridge events and Auto Scaling's own notifications, bare or in an SNS envelope.

use ebbtide_control::notice::{InstanceEvent, LifecycleHook, Notice, NoticeKind, NoticeSource, PowerState};
use ebbtide_domain::duration::after;
use jiff::Timestamp;
use serde_json::Value;

use crate::fields::{SPOT_WARNING, event_id, text_field, time};

/// Auto Scaling's limit on the name of a group or a hook.
const MAX_NAME_BYTES: usize = 255;
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

#[derive(Clone, Debug, PartialEq)]
pub enum QueueMessage {
    /// Each instance, with what happens to it.
    About(Vec<(String, InstanceEvent)>),
    /// Auto Scaling sends one when a hook is set up.
    Test,
    /// A valid event that needs no action.
    Irrelevant,
    Junk,
}

/// `queued` is used when the message has no time.
pub fn parse(body: &str, queued: Timestamp) -> QueueMessage {
    let json = |text| serde_json::from_str::<Value>(text).ok();
    let read = || {
        let outer = json(body)?;
        let event = match outer["Message"].as_str() {
            Some(inner) => serde_json::from_str(inner).ok()?,
            None => outer,
        };
        match event["detail-type"].as_str() {
            Some(kind) => event_bridge(kind, &event, time(&event, "time").unwrap_or(queued)),
            None if event["Event"] == "autoscaling:TEST_NOTIFICATION" => Some(QueueMessage::Test),
            None if text_field(&event, "Event").is_some_and(|name| name.starts_with("autoscaling:")) => {
                Some(QueueMessage::Irrelevant)
            }
            None => lifecycle(&event, time(&event, "Time").unwrap_or(queued)),
        }
    };
    read().unwrap_or(QueueMessage::Junk)
}

fn event_bridge(kind: &str, envelope: &Value, sent: Timestamp) -> Option<QueueMessage> {
    let (source, detail) = (text_field(envelope, "source")?, &envelope["detail"]);
    let notice = |kind, detail| Notice::new(kind, NoticeSource::AwsQueue, detail, sent);
    let event = match (source, kind) {
        (
            "aws.ec2",
            "EC2 Spot Instance Interruption Warning" | "EC2 Capacity Reservation Instance Interruption Warning",
        ) => {
            let action = text_field(detail, "instance-action").unwrap_or("terminate");
            let deadline = if action == "hibernate" { sent } else { after(sent, SPOT_WARNING) };
            InstanceEvent::Notice(notice(NoticeKind::Reclaim, action).due_at(deadline))
        }
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => {
            InstanceEvent::Notice(notice(NoticeKind::Rebalance, "rebalance recommendation"))
        }
        ("aws.ec2", "EC2 Instance State-change Notification") => {
            let state = text_field(detail, "state")?;
            let is_going = matches!(state, "stopping" | "stopped" | "shutting-down" | "terminated");
            let power = PowerState { off: matches!(state, "stopped" | "terminated"), at: sent };
            InstanceEvent::State(is_going.then(|| notice(NoticeKind::Termination, state).due_at(sent)), power)
        }
        ("aws.autoscaling", _) if kind.ends_with("Lifecycle Action") => return lifecycle(detail, sent),
        ("aws.health", "AWS Health Event") => return health(envelope, sent),
        _ => return Some(QueueMessage::Irrelevant),
    };
    let instance = text_field(detail, "instance-id").map(String::from).or_else(|| resources(envelope).pop())?;
    Some(QueueMessage::About(vec![(instance, event)]))
}

/// An instance may be given as an ARN.
fn instance_in(name: &str) -> Option<String> {
    name.rsplit('/').next().filter(|id| id.starts_with("i-")).map(String::from)
}

/// The instances that an event's envelope names.
fn resources(event: &Value) -> Vec<String> {
    event["resources"].as_array().into_iter().flatten().filter_map(|name| instance_in(name.as_str()?)).collect()
}

fn lifecycle(detail: &Value, sent: Timestamp) -> Option<QueueMessage> {
    let transition = text_field(detail, "LifecycleTransition")?;
    if transition == "autoscaling:TEST_NOTIFICATION" {
        return Some(QueueMessage::Test);
    }
    let name = |key| text_field(detail, key).filter(|name| name.len() <= MAX_NAME_BYTES).map(String::from);
    let instance = name("EC2InstanceId")?;
    let Some((group, hook_name)) = name("AutoScalingGroupName").zip(name("LifecycleHookName")) else {
        // The hook can be neither renewed nor completed, but the instance is still terminated.
        let event =
            InstanceEvent::Notice(Notice::new(NoticeKind::Termination, NoticeSource::AwsQueue, "lifecycle hook", sent));
        return (transition == TERMINATING).then(|| QueueMessage::About(vec![(instance, event)]));
    };
    let hook = LifecycleHook {
        group,
        name: hook_name,
        instance: instance.clone(),
        token: name("LifecycleActionToken"),
        timeout_seconds: 0,
        renewed: None,
        done: false,
    };
    let event = match transition {
        "autoscaling:EC2_INSTANCE_LAUNCHING" => InstanceEvent::Launching(hook, sent),
        TERMINATING => {
            let detail = format!("lifecycle hook {}", hook.name);
            let notice = Notice::new(NoticeKind::Termination, NoticeSource::AwsQueue, &detail, sent);
            // An instance that returns to a warm pool meets the same hook again, with another token.
            let action = hook.token.as_deref().and_then(|token| token.get(..8)).unwrap_or_default();
            InstanceEvent::Terminating(notice.with_id(&format!("{}/{action}", hook.name)), hook)
        }
        _ => return None,
    };
    Some(QueueMessage::About(vec![(instance, event)]))
}

fn health(event: &Value, sent: Timestamp) -> Option<QueueMessage> {
    let detail = &event["detail"];
    let code = text_field(detail, "eventTypeCode").unwrap_or("scheduled");
    let is_scheduled = text_field(detail, "eventTypeCategory")
        .map_or(code.ends_with("_SCHEDULED"), |category| category == "scheduledChange");
    if !is_scheduled || text_field(detail, "service").is_some_and(|service| service != "EC2") {
        return Some(QueueMessage::Irrelevant);
    }
    // Each instance, and whether the work is over for it.
    let instances = match detail["affectedEntities"].as_array().filter(|entities| !entities.is_empty()) {
        Some(entities) => Vec::from_iter(entities.iter().filter_map(|entity| {
            Some((instance_in(text_field(entity, "entityValue")?)?, entity["status"] == "RESOLVED"))
        })),
        None => Vec::from_iter(resources(event).into_iter().map(|instance| (instance, false))),
    };
    let start = time(detail, "startTime");
    let id = event_id(text_field(detail, "eventArn"), code, start.or(Some(sent)));
    let notice = Notice::new(NoticeKind::Maintenance, NoticeSource::AwsQueue, code, sent).with_id(&id);
    let due = notice.clone().within(start, time(detail, "endTime"));
    let events = instances.into_iter().map(|(instance, is_over)| match is_over || detail["statusCode"] == "closed" {
        true => (instance, InstanceEvent::Withdrawn(notice.clone())),
        false => (instance, InstanceEvent::Notice(due.clone())),
    });
    Some(QueueMessage::About(events.collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SENT: &str = "2016-06-05T15:00:00Z";

    fn event(source: &str, kind: &str, detail: Value) -> Value {
        json!({"id": "1", "source": source, "detail-type": kind, "time": SENT, "detail": detail})
    }

    fn gist(body: &str) -> String {
        let due = |notice: Notice| {
            let left = notice.deadline.map(|deadline| deadline.as_second() - notice.announced.as_second());
            format!("{} {left:?}", notice.kind)
        };
        let message = parse(body, SENT.parse().unwrap());
        let QueueMessage::About(events) = message else { return format!("{message:?}") };
        let describe = |event| match event {
            InstanceEvent::Notice(notice) => due(notice),
            InstanceEvent::Withdrawn(notice) => format!("withdrawn {}", notice.id),
            InstanceEvent::State(notice, power) => format!("{} off={}", notice.map(due).unwrap_or_default(), power.off),
            InstanceEvent::Terminating(_, hook) => format!("terminating {hook:?}"),
            InstanceEvent::Launching(hook, _) => format!("launching {hook:?}"),
        };
        Vec::from_iter(events.into_iter().map(|(instance, event)| format!("{instance} {}", describe(event)))).join(", ")
    }

    #[test]
    fn documented_messages_read_the_same_bare_and_in_an_envelope() {
        let ec2 = |kind, key: &str, value| event("aws.ec2", kind, json!({"instance-id": "i-1", key: value}));
        let spot = |action| ec2("EC2 Spot Instance Interruption Warning", "instance-action", action);
        let state = |state| ec2("EC2 Instance State-change Notification", "state", state);
        let hook = |transition| {
            json!({"Time": SENT, "EC2InstanceId": "i-1", "AutoScalingGroupName": "g", "LifecycleHookName": "h",
                "LifecycleActionToken": "secret-token", "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}")})
        };
        let health = |service, status| {
            let entities = json!([{"entityValue": "i-1"}, {"entityValue": "arn:aws:ec2:r:1:instance/i-2"}]);
            let detail = json!({"service": service, "eventTypeCategory": "scheduledChange", "eventArn": "arn",
                "statusCode": status, "startTime": "Sat, 05 Jun 2016 15:10:09 GMT", "affectedEntities": entities});
            event("aws.health", "AWS Health Event", detail)
        };
        for (body, want) in [
            (spot("terminate"), "i-1 reclaim Some(120)"),
            (spot("hibernate"), "i-1 reclaim Some(0)"),
            (ec2("EC2 Capacity Reservation Instance Interruption Warning", "a", ""), "i-1 reclaim Some(120)"),
            (ec2("EC2 Instance Rebalance Recommendation", "a", ""), "i-1 rebalance None"),
            (state("stopping"), "i-1 termination Some(0) off=false"),
            (state("terminated"), "i-1 termination Some(0) off=true"),
            (state("running"), "i-1  off=false"),
            (hook("TERMINATING"), "i-1 terminating hook h of group g for i-1"),
            (
                event("aws.autoscaling", "EC2 Instance-launch Lifecycle Action", hook("LAUNCHING")),
                "i-1 launching hook h of group g for i-1",
            ),
            (health("EC2", "upcoming"), "i-1 maintenance Some(609), i-2 maintenance Some(609)"),
            (health("EC2", "closed"), "i-1 withdrawn arn, i-2 withdrawn arn"),
            (health("RDS", "upcoming"), "Irrelevant"),
            (event("aws.s3", "Object Created", json!({})), "Irrelevant"),
            (json!({"Event": "autoscaling:TEST_NOTIFICATION"}), "Test"),
            (event("aws.ec2", "EC2 Spot Instance Interruption Warning", json!({})), "Junk"),
            (hook("DANCING"), "Junk"),
            (json!([1]), "Junk"),
        ] {
            let envelope = json!({"Type": "Notification", "Message": body.to_string()});
            assert_eq!((gist(&body.to_string()), gist(&envelope.to_string())), (want.into(), want.into()));
        }
        assert_eq!(gist("not JSON"), "Junk");
    }

    #[test]
    fn no_message_that_names_an_instance_is_dropped_for_a_missing_field() {
        let arn = json!(["arn:aws:ec2:r:1:instance/i-1"]);
        let spot = json!({"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning", "time": "",
            "resources": arn, "detail": {"instance-id": "i-1", "instance-action": "stop"}});
        let health = json!({"source": "aws.health", "detail-type": "AWS Health Event", "time": SENT, "resources": arn,
            "detail": {"service": "EC2", "eventTypeCategory": "scheduledChange", "eventArn": "arn", "statusCode": "open",
                "eventTypeCode": "AWS_EC2_INSTANCE_STOP_SCHEDULED", "startTime": "Sun, 05 Jun 2016 15:10:00 GMT",
                "affectedEntities": [{"entityValue": "i-1"}, {"entityValue": "i-2", "status": "RESOLVED"}]}});
        let hook = json!({"source": "aws.autoscaling", "detail-type": "EC2 Instance-terminate Lifecycle Action",
            "detail": {"EC2InstanceId": "i-1", "AutoScalingGroupName": "g", "LifecycleHookName": "h",
                "LifecycleTransition": TERMINATING}});
        for (whole, missing, want) in [
            (&spot, &[][..], "i-1 reclaim Some(120)"),
            (&spot, &["instance-id", "instance-action"], "i-1 reclaim Some(120)"),
            (
                &health,
                &["eventArn", "statusCode"],
                "i-1 maintenance Some(600), i-2 withdrawn AWS_EC2_INSTANCE_STOP_SCHEDULED 2016-06-05T15:10:00Z",
            ),
            (
                &health,
                &["eventArn", "startTime", "eventTypeCode"],
                "i-1 maintenance None, i-2 withdrawn scheduled 2016-06-05T15:00:00Z",
            ),
            (&health, &["affectedEntities", "service", "eventTypeCategory"], "i-1 maintenance Some(600)"),
            (&hook, &[], "i-1 terminating hook h of group g for i-1"),
            (&hook, &["LifecycleHookName"], "i-1 termination None"),
        ] {
            let mut body = whole.clone();
            body["detail"].as_object_mut().unwrap().retain(|key, _| !missing.contains(&key.as_str()));
            assert_eq!(gist(&body.to_string()), want, "{body}");
        }
    }
}
