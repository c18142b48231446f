//! The fields of a run that questions read, whether it is a `Run` or a row of a stored file.

use std::collections::BTreeMap;

use super::Text;
use super::pbs::Owner;
use super::run::{self, Run, Source};
use super::time::{Time, Window};

/// Hands the names of those fields to another macro, so that they are listed once.
macro_rules! with_scanned_fields {
    ($then:ident) => {
        $then! {
            numbers: assoc_id array_job_id array_task_id array_pending het_job_id reservation_id cpus cpus_req nodes
                time_limit_seconds suspended_seconds array_throttle priority step_nodes used_cpu_ms peak_mem_kib
                peak_gpu_percent peak_gpu_mem_kib node_mem_kib step_tasks parallel_steps task_mem_kib oom_steps
                seen_priority;
            times: submit eligible start end seen_waiting;
            texts: job_label account user group partition qos state tres_alloc tres_req tres_used suspensions node_list
                reason qos_req constraints submit_options exclusive licenses seen_options seen_partitions seen_reason;
        }
    };
}
pub(crate) use with_scanned_fields;

macro_rules! declare {
    (numbers: $($number:ident)*; times: $($time:ident)*; texts: $($text:ident)*;) => {
        $(fn $number(&self) -> Option<i64>;)*
        $(fn $time(&self) -> Option<Time>;)*
        $(fn $text(&self) -> &str;)*
    };
}

/// A stored row decodes a column when it is first asked for, so a question cannot forget to name one.
pub trait RunFields {
    with_scanned_fields!(declare);

    fn job_id(&self) -> i64;
    fn backfilled(&self) -> Option<bool>;
    fn is_from(&self, source: Source) -> bool;

    /// A number that is the same for rows of one batch exactly if their partition, QOS and allocation are.
    fn allocation_code(&self) -> Option<u128> {
        None
    }

    /// The same for their account, group, user and partition.
    fn owner_code(&self) -> Option<u128> {
        None
    }

    /// All that is known of the job's scheduling options, in the form of `submit_options`. What slurmctld showed goes
    /// before the command line, since it has the script's options and later changes too.
    fn scheduling_options(&self) -> Text {
        let exclusive = match self.exclusive() {
            "" | "no" => String::new(),
            "node" => "exclusive".into(),
            kind => format!("exclusive={kind}"),
        };
        let all = [self.submit_options(), self.seen_options(), &exclusive].into_iter().flat_map(str::split_whitespace);
        let by_name: BTreeMap<_, &str> = all.map(|option| (option.split('=').next(), option)).collect();
        Vec::from_iter(by_name.into_values()).join(" ").into()
    }

    fn owner(&self) -> Owner {
        let [account, group, user, queue] =
            [self.account(), self.group(), self.user(), self.partition()].map(Into::into);
        Owner { account, group, user, queue }
    }

    /// The seconds of `span` within `window` in which the run was not suspended.
    #[inline]
    fn active_seconds(&self, span: Window, window: Window) -> f64 {
        run::active_seconds(span, window, self.suspensions(), self.suspended_seconds())
    }
}

macro_rules! read_fields {
    (numbers: $($number:ident)*; times: $($time:ident)*; texts: $($text:ident)*;) => {
        $(fn $number(&self) -> Option<i64> { self.$number })*
        $(fn $time(&self) -> Option<Time> { self.$time })*
        $(fn $text(&self) -> &str { &self.$text })*
    };
}

impl RunFields for Run {
    with_scanned_fields!(read_fields);

    fn job_id(&self) -> i64 {
        self.job_id
    }

    fn backfilled(&self) -> Option<bool> {
        self.backfilled
    }

    fn is_from(&self, source: Source) -> bool {
        self.source == source
    }
}
