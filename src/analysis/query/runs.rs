//! The `runs` table: `jobs`, with time counted as `sfair usage` counts it.

use std::sync::Arc;

use polars::prelude::*;

use crate::analysis::data::Data;
use crate::model::error::Result;
use crate::model::run::{self, Resizes};
use crate::model::time::{Time, Window};

/// The columns that say when a run held its resources.
const NUMBERS: [&str; 6] = ["job_id", "suspended_seconds", "submit", "eligible", "start", "end"];

/// A run that started.
struct Timing<'a> {
    /// From its true start to its end, or to the as-of time while it is open.
    span: Window,
    /// Since when it could have started; nothing if it carries on from a resize.
    ready: Option<Time>,
    suspensions: &'a str,
    suspended_seconds: Option<i64>,
}

impl Timing<'_> {
    fn active_seconds(&self, window: Window) -> Option<f64> {
        let meets = self.span.clip(window).seconds() > 0;
        meets.then(|| run::active_seconds(self.span, window, self.suspensions, self.suspended_seconds))
    }

    fn wait_seconds(&self, window: Window) -> Option<f64> {
        let ready = self.ready.filter(|_| self.span.from >= window.from)?;
        Some(Window::new(ready, self.span.from).seconds() as f64)
    }
}

pub fn frame(jobs: LazyFrame, data: &Data, window: Window) -> Result<LazyFrame> {
    let resizes = Arc::new(data.store.resizes(&data.cluster.name)?);
    let derive = |name, value: fn(&Timing, Window) -> Option<f64>| {
        derived(Arc::clone(&resizes), data.cluster.as_of, move |timing| value(timing, window)).alias(name)
    };
    // Not hours: sums of whole seconds are the same in whichever order the threads finish.
    let held = |count| col(count).fill_null(0).cast(DataType::Float64) * col("seconds");
    Ok(jobs
        .with_column(derive("seconds", |timing, window| timing.active_seconds(window)))
        .filter(col("seconds").is_not_null().and(col("cpus").is_not_null()))
        .with_columns([
            held("cpus").alias("cpu_seconds"),
            held("gpus").alias("gpu_seconds"),
            derive("elapsed_seconds", |timing, _| timing.active_seconds(Window::ALWAYS)),
            derive("wait_seconds", |timing, window| timing.wait_seconds(window)),
        ]))
}

/// A column of `value` for each row that started.
fn derived(resizes: Arc<Resizes>, as_of: Time, value: impl Fn(&Timing) -> Option<f64> + Send + Sync + 'static) -> Expr {
    let compute = move |columns: &mut [Column]| {
        let numbers = columns[1..].iter().map(|column| Ok(column.i64()?.rechunk().downcast_as_array().clone()));
        let numbers = numbers.collect::<PolarsResult<Vec<_>>>()?;
        let values = columns[0].str()?.iter().enumerate().map(|(row, suspensions)| {
            let [job_id, suspended_seconds, times @ ..]: [_; NUMBERS.len()] =
                std::array::from_fn(|column| numbers[column].get(row));
            let [submit, eligible, start, end] = times.map(|millis| millis.map(|millis| Time(millis / 1000)));
            let resumed = run::resumed_at(&resizes, job_id, submit, start?);
            value(&Timing {
                span: Window::new(resumed.or(start)?, end.unwrap_or(as_of)),
                ready: eligible.or(submit).filter(|_| resumed.is_none()),
                suspensions: suspensions.unwrap_or_default(),
                suspended_seconds,
            })
        });
        Ok(values.collect::<Float64Chunked>().with_name(columns[0].name().clone()).into_column())
    };
    let numbers = NUMBERS.map(|name| col(name).cast(DataType::Int64));
    col("suspensions")
        .map_many(compute, &numbers, |_, fields| Ok(Field::new(fields[0].name().clone(), DataType::Float64)))
}
