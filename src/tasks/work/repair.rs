//! Runs a task's latest repair, by the same steps as any task.

use std::sync::Arc;

use super::candidate::Candidate;
use super::job::{Job, Permission, TaskEnd};
use super::perform::run_to_end;
use super::prompts::users_prompts;
use crate::journal;
use crate::tasks::spec::{Keys, Role, Task};
use crate::tasks::store::RepairOrder;

pub(super) async fn run_repair(job: &Job, permission: Permission) -> journal::Result<TaskEnd> {
    let store = job.run.store.open_kept_thread(&job.task.name).await?;
    let record = store.record();
    let repairs = &record.progress.repairs;
    let Some(repair) = repairs.last() else {
        return Ok(TaskEnd::pending(&job.task.name));
    };
    // The task's own steps must not find this worktree, and neither must another repair.
    let owner = format!("{}/{}", repair.order.merged, repairs.len());
    let job = Job {
        task: Arc::new(task_for(&repair.order, job)),
        commands: Arc::default(),
        site: job.site.as_ref().map(|site| site.for_landing(&owner)),
        sources: Vec::new(),
        ..job.clone()
    };
    let candidate = Candidate::open(&job, &record.name, permission, job.stop.clone()).await?;
    Ok(run_to_end(candidate).await?.0)
}

/// It has the task's own check and guards.
fn task_for(order: &RepairOrder, job: &Job) -> Task {
    let (task, commands) = (&*job.task, job.commands.lock());
    let users_prompts = users_prompts(task, &commands).map(str::to_owned).collect();
    Task {
        role: Role::Repair { users_prompts },
        inputs: vec![order.prompt.as_str().into()],
        keys: Keys {
            check_rounds: Some(order.max_rounds),
            output_schema: None,
            ..task.keys.clone()
        },
        ..task.clone()
    }
}
