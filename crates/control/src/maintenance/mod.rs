//! A maintenance run: for each node the gates, a drain, the action, proof that it is back, a restore and recovery.
//!
//! The drains and restores are the usual jobs, which the caller runs as [`MaintenanceRun::assignments`] says. All
//! progress is stored on the Nodes, so another process can take over at any point.

mod action;
mod context;
mod control;
mod deleted;
mod ending;
mod gates;
mod header;
mod kubelet;
mod marks;
mod name;
mod node;
mod notifications;
mod operators;
mod options;
mod pacing;
mod placement;
mod reason;
mod report;
mod request;
mod resource;
mod retry;
mod run;
mod selection;
mod settings;
mod survey;
mod together;

pub use control::{ControlError, control_write};
pub use gates::{FiringAlert, GateReading};
pub use name::{check_run_name, default_run_name};
pub use options::{MaintenanceOptions, MaxParallel, NodeAction, RunOwner};
pub use reason::MaintenanceReason;
pub use report::{MaintenanceForecast, MaintenanceReport, NodeOutcome, NodeResult};
pub use request::{ActionPod, CommandEnd, MaintenanceRequest, MaintenanceResponse};
pub use resource::{MAINTENANCE_FINALIZER, MaintenanceResource, MaintenanceSpec, MaintenanceStatus, MaintenanceWrite};
pub use run::MaintenanceRun;
pub use settings::{AlertmanagerGate, GateKind, HttpEndpoint, MaintenanceSettings, PodAction, PrometheusGate};
pub use survey::PENDING_TAINT;
