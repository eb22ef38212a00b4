//! A maintenance run against the model: for `ebbtide maintain --dry-run`, and for tests.

mod forecast;
mod rest;
mod runner;

pub use forecast::{DryRun, affordable_steps, forecast};
pub use runner::MaintenanceRunner;
