//! The `runs` table: `jobs`, with time counted as `sfair usage` counts it.

use std::sync::Arc;

use polars::prelude::*;

use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::run::{Resizes, Run, Source};
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::policy::charge::weighted_seconds;

/// The columns that `RunView` reads for a run's span and wait, and the one that gives its usage factor.
const TEXTS: [&str; 4] = ["suspensions", "partition", "source", "qos"];
const NUMBERS: [&str; 7] = ["job_id", "suspended_seconds", "time_limit_seconds", "submit", "eligible", "start", "end"];

/// A number for a run that has started, given its span and the query's window.
type Derivation = fn(&RunView, &Run, Window, Window) -> Option<f64>;

fn active_seconds(run: &Run, span: Window, window: Window) -> Option<f64> {
    (span.clip(window).seconds() > 0).then(|| run.active_seconds(span, window))
}

fn charged_seconds(view: &RunView, run: &Run, span: Window, window: Window) -> Option<f64> {
    let states = view.cluster.qos.get(&run.qos).into_iter().flat_map(|history| history.rows());
    let factors: Vec<(Time, f64)> = states.map(|state| (state.valid_from, state.value.usage_factor)).collect();
    Some(weighted_seconds(&factors, span.clip(window)))
}

pub fn frame(jobs: LazyFrame, data: &ClusterData, window: Window) -> Result<LazyFrame> {
    let known = Arc::new((data.cluster.clone(), data.store.resizes(&data.cluster.name)?));
    let derive = |name, value: Derivation| derived(Arc::clone(&known), window, value).alias(name);
    // These are seconds, since a sum of whole numbers is the same in whichever order the threads finish.
    let times = |count, seconds| col(count).fill_null(0).cast(DataType::Float64) * col(seconds);
    let time = DataType::Datetime(TimeUnit::Milliseconds, Some(TimeZone::UTC));
    Ok(jobs
        .with_column(derive("seconds", |_, run, span, window| active_seconds(run, span, window)))
        .filter(col("seconds").is_not_null().and(col("cpus").is_not_null()))
        .with_columns([
            times("cpus", "seconds").alias("cpu_seconds"),
            times("gpus", "seconds").alias("gpu_seconds"),
            derive("elapsed_seconds", |_, run, span, _| active_seconds(run, span, Window::ALWAYS)),
            derive("wait_seconds", |view, run, span, window| {
                view.wait(run).filter(|_| span.from >= window.from).map(|wait| wait.seconds() as f64)
            }),
            derive("counted_end", |_, _, span, _| Some(1000.0 * span.to.0 as f64)).cast(DataType::Int64).cast(time),
            derive("is_runaway", |view, run, _, _| view.lost_end(run).map(|_| 1.0)).is_not_null(),
            derive("charged_seconds", charged_seconds),
        ])
        .with_columns([
            times("cpus", "charged_seconds").alias("charged_cpu_seconds"),
            times("gpus", "charged_seconds").alias("charged_gpu_seconds"),
        ]))
}

/// A column of `value` for each row that started.
fn derived(known: Arc<(Cluster, Resizes)>, window: Window, value: Derivation) -> Expr {
    let compute = move |columns: &mut [Column]| {
        let (texts, numbers) = columns.split_at(TEXTS.len());
        let texts = texts.iter().map(|column| Ok(column.str()?.rechunk().downcast_as_array().clone()));
        let numbers = numbers.iter().map(|column| Ok(column.i64()?.rechunk().downcast_as_array().clone()));
        let (texts, numbers) = (texts.collect::<PolarsResult<Vec<_>>>()?, numbers.collect::<PolarsResult<Vec<_>>>()?);
        let (view, mut run) = (RunView::new(&known.0, known.1.clone()), Run::default());
        let values = (0..columns[0].len()).map(|row| {
            let [suspensions, partition, source, qos] =
                std::array::from_fn(|column| texts[column].get(row).unwrap_or_default());
            let [job_id, suspended, limit, times @ ..]: [_; NUMBERS.len()] =
                std::array::from_fn(|column| numbers[column].get(row));
            [run.submit, run.eligible, run.start, run.end] =
                times.map(|millis| millis.map(|millis| Time(millis / 1000)));
            (run.job_id, run.suspended_seconds, run.time_limit_seconds) = (job_id?, suspended, limit);
            (run.suspensions, run.partition, run.qos) = (suspensions.into(), partition.into(), qos.into());
            run.source = Source::ALL.into_iter().find(|known| known.name() == source)?;
            value(&view, &run, view.span(&run)?, window)
        });
        Ok(values.collect::<Float64Chunked>().with_name(columns[0].name().clone()).into_column())
    };
    let numbers = NUMBERS.map(|name| col(name).cast(DataType::Int64));
    let others: Vec<Expr> = TEXTS[1..].iter().map(|&name| col(name)).chain(numbers).collect();
    col(TEXTS[0]).map_many(compute, &others, |_, fields| Ok(Field::new(fields[0].name().clone(), DataType::Float64)))
}
