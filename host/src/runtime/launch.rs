//! How many processes share this machine, and which cores, by what their launcher has put in the environment.
//!
//! MPI gives its tasks in `OMPI_COMM_WORLD_LOCAL_SIZE` or `MPI_LOCALNRANKS`, and `srun` in `SLURM_STEP_TASKS_PER_NODE`,
//! at the place `SLURM_NODEID`. torchrun gives `LOCAL_WORLD_SIZE`. If each task runs torchrun, the two counts are
//! multiplied. A batch script outside `srun` has its whole allocation. The count holds for every user of the host:
//! loaders, drop-ins, the command and Rust programs.
//!
//! Cores that are bound to one task are divided only among that task's own processes. Tasks that are bound to one
//! socket, or not bound, get an even share of the job's cores on the machine. Cores that a rank has to itself by other
//! means are divided again, so such a rank should set `threads`.

use std::env;

use super::platform;
use crate::{Error, Result};

const SLURM_TASKS: &str = "SLURM_STEP_TASKS_PER_NODE";

/// Slurm and MPI start tasks, and may bind each to cores. torchrun starts processes that share their task's cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Launch {
    /// On this machine, in all tasks together.
    pub processes: usize,
    /// On this machine.
    tasks: usize,
    /// The cores of those tasks together, where the launcher has said.
    cores: Option<usize>,
}

impl Launch {
    pub fn from_environment() -> Result<Self> {
        Self::from_variables(&|name| env::var(name).ok().filter(|text| !text.trim().is_empty()))
    }

    fn from_variables(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let number = |name: &str, least: usize| -> Result<Option<usize>> {
            let Some(text) = variable(name) else { return Ok(None) };
            match text.trim().parse::<usize>() {
                Ok(number) if number >= least => Ok(Some(number)),
                _ => Err(malformed(name, &text, &format!("a whole number from {least}"))),
            }
        };
        let mut tasks = 1;
        let mut cores = None;
        // Under mpirun in a Slurm job, Slurm's tasks are only MPI's daemons. A batch script itself is in no step.
        if let Some(count) = number("OMPI_COMM_WORLD_LOCAL_SIZE", 1)?.or(number("MPI_LOCALNRANKS", 1)?) {
            tasks = count;
        } else if let Some(list) = variable(SLURM_TASKS) {
            tasks = tasks_on_node(&list, number("SLURM_NODEID", 0)?)
                .ok_or_else(|| malformed(SLURM_TASKS, &list, "a list such as 8(x2),4"))?;
            if variable("SLURM_CPU_BIND_TYPE").is_none_or(|kind| kind != "none") {
                let asked = number("SLURM_CPUS_PER_TASK", 1)?.map(|each| each.saturating_mul(tasks));
                cores = number("SLURM_CPUS_ON_NODE", 1)?.or(asked);
            }
        }
        let processes = match number("LOCAL_WORLD_SIZE", 1)? {
            // Job scripts copy the number of tasks there, for libraries that know only torchrun's variables.
            Some(count) if count == tasks && variable("TORCHELASTIC_RUN_ID").is_none() => tasks,
            Some(count) => count.saturating_mul(tasks),
            None => tasks,
        };
        Ok(Self { processes, tasks, cores })
    }

    /// The share of one of `processes` on this machine, which may run on `allowed` cores. It can be 0.
    pub fn share_of_cores(&self, allowed: usize, processes: usize) -> usize {
        if self.tasks == 1 {
            return allowed / processes;
        }
        // A task may be bound to cores of its own, to a socket that it shares, or to nothing.
        let of_own_task = allowed / (processes / self.tasks).max(1);
        let of_all_tasks = self.cores.unwrap_or_else(platform::cores_without_binding) / processes;
        of_own_task.min(of_all_tasks)
    }
}

/// How many processes share this machine. A malformed variable is refused by `Options::context`, before any work.
pub(super) fn local_processes() -> usize {
    Launch::from_environment().map_or(1, |launch| launch.processes)
}

fn malformed(name: &str, text: &str, wanted: &str) -> Error {
    Error::usage(format!("the environment variable {name} is {text:?}"))
        .with_remedy(format!("set it to {wanted}, or unset it"))
}

/// In Slurm's list, `8(x2),4` is two nodes with 8 tasks and one with 4. A node that is not in it counts as the fullest.
fn tasks_on_node(list: &str, node: Option<usize>) -> Option<usize> {
    let mut own = None;
    let mut most = 1;
    let mut first: usize = 0;
    for run in list.trim().split(',') {
        let (tasks, nodes) = match run.split_once("(x") {
            Some((tasks, nodes)) => (tasks, nodes.strip_suffix(')')?),
            None => (run, "1"),
        };
        let tasks: usize = tasks.parse().ok()?;
        let end = first.checked_add(nodes.parse().ok()?)?;
        if node.is_some_and(|node| (first..end).contains(&node)) {
            own = Some(tasks.max(1));
        }
        most = most.max(tasks);
        first = end;
    }
    Some(own.unwrap_or(most))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is as a shell would take them.
    fn launch(variables: &str) -> Result<Launch> {
        Launch::from_variables(&|name| {
            let mut pairs = variables.split_whitespace().filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn a_node_finds_its_own_count_in_slurm_s_list() {
        let counts = [Some(0), Some(1), Some(2), Some(3), None].map(|node| tasks_on_node("8(x2),4", node));
        assert_eq!(counts, [8, 8, 4, 8, 8].map(Some));
        assert_eq!(["8(x2", "8,", "eight", "8(x)"].map(|list| tasks_on_node(list, Some(0))), [None; 4]);
    }

    #[test]
    fn processes_are_counted_once() {
        for (variables, processes) in [
            ("", 1),
            ("SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8", 1),
            ("SLURM_STEP_TASKS_PER_NODE=4 LOCAL_WORLD_SIZE=4", 4),
            ("SLURM_STEP_TASKS_PER_NODE=4 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a", 16),
            ("SLURM_STEP_TASKS_PER_NODE=1(x2) LOCAL_WORLD_SIZE=4", 4),
            ("SLURM_STEP_TASKS_PER_NODE=1(x2) OMPI_COMM_WORLD_LOCAL_SIZE=6", 6),
        ] {
            assert_eq!(launch(variables).unwrap().processes, processes, "{variables}");
        }
    }

    #[test]
    fn cores_are_divided_only_among_those_who_share_them() {
        let slurm = launch("SLURM_STEP_TASKS_PER_NODE=4 SLURM_CPUS_ON_NODE=64").unwrap();
        // Bound to its own cores, to a socket, and to nothing.
        assert_eq!([16, 32, 64].map(|allowed| slurm.share_of_cores(allowed, 4)), [16; 3]);
        assert_eq!(slurm.share_of_cores(16, 8), 8);
        assert_eq!(launch("LOCAL_WORLD_SIZE=4").unwrap().share_of_cores(16, 4), 4);
    }

    #[test]
    fn a_malformed_count_is_refused_by_name() {
        for name in ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", SLURM_TASKS] {
            assert!(launch(&format!("{name}=-1")).unwrap_err().cause().contains(name));
        }
    }
}
