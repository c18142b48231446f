//! Every option of sbatch, and the values of those that only need to be well-formed.

use regex::bytes::RegexBuilder;

use crate::model::error::{Error, Result};
use crate::model::settings::Release;

/// `NAME[/SHORT][=|?][@RELEASE]`. With `=` an option needs a value, and with `?` it may have one attached.
/// A release is the first that has the option.
const OPTIONS: &str = "account/A= acctg-freq= array/a= batch= bb= bbf= begin/b= chdir/D= cluster= cluster-constraint= \
    clusters/M= comment= consolidate-segments@25.11 constraint/C= container=@21.08 container-id=@23.02 \
    container-type=@26.05 context=@21.08 contiguous core-spec/S= cores-per-socket= cpu-freq= cpus-per-gpu= \
    cpus-per-task/c= deadline= delay-boot= dependency/d= distribution/m= error/e= exclude/x= exclusive? export= \
    export-file= external@25.05 extra=@23.02 extra-node-info/B= get-user-env? gid= gpu-bind= gpu-freq= gpus/G= \
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= help/h hint= hold/H ignore-pbs input/i= \
    job-name/J= kill-on-invalid-dep= licenses/L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= \
    mem-per-gpu= mem-update=@26.05 mincpus= network= nice? no-kill/k? no-requeue nodefile/F= nodelist/w= nodes/N= \
    ntasks/n= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres= \
    oom-kill-step?@24.11 open-mode= output/o= overcommit/O oversubscribe/s parsable partition/p= power= \
    prefer=@22.05 priority= profile= propagate? qos/q= quiet/Q reboot requeue reservation= resources=@25.11 \
    resv-ports?@24.05 segment=@24.05 signal= sockets-per-node= spread-job spread-segments@25.11 stepmgr@24.05 \
    switches= tasks-per-node= test-only thread-spec= threads-per-core= time/t= time-min= tmp= tres-bind=@23.11 \
    tres-per-task=@23.02 uid= usage use-min-nodes verbose/v version/V wait/W wait-all-nodes= wckey= wrap=";

const MOMENT: &str = r"now(\+\d+ ?(seconds?|minutes?|hours?|days?|weeks?)?)?|uts\d+|((today|tomorrow|midnight|noon|elevenses|fika|teatime|\d{4}-\d\d-\d\d|(0\d|1[0-2])[/.]?[0-3]\d([/.]?\d\d)?|([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)? ?([ap]m)?)[-T ]?){1,2}";

/// The option, a pattern for its whole value in any case, and an example.
const FORMS: [(&str, &str, &str); 19] = [
    ("acctg-freq", r"((task|energy|network|filesystem)=)?\d+(,.*)?", "task=30"),
    ("begin", MOMENT, "now+1hour or 2026-03-03T12:00"),
    ("core-spec", r"\d+", "2"),
    ("deadline", MOMENT, "now+2days or 2026-03-03T12:00"),
    (
        "dependency",
        r"(singleton|\d+|(after(any|burstbuffer|corr|notok|ok)?|expand)(:\d+(_(\d+|\*))?(\+\d+)?)+|[,?])*",
        "afterok:123",
    ),
    ("distribution", r"(plane(=\d+)?|block|cyclic|fcyclic|arbitrary|\*|pack|nopack|[:,])+", "block:cyclic"),
    ("exclusive", "user|mcs|topo|exclusive|oversubscribe", "--exclusive or --exclusive=user"),
    (
        "gres-flags",
        "((disable|enforce)-binding|(multiple-tasks|one-task)-per-sharing|allow-task-sharing|,)+",
        "enforce-binding",
    ),
    ("hint", "((compute|memory)_bound|(no)?multithread|,)+", "nomultithread"),
    ("kill-on-invalid-dep", "yes|no", "yes"),
    (
        "mail-type",
        r"(.*,)?(none|all|begin|end|fail|requeue|invalid_depend|stage_out|time_limit(_[589]0)?|array_tasks)(,.*)?",
        "END,FAIL",
    ),
    ("mem-bind", "((q|quiet|v|verbose|no|none|rank|local|sort|nosort|p|prefer),?)*((map|mask)_?mem[:=].+)?", "local"),
    ("nice", r"[-+]?\d{1,9}", "100"),
    ("open-mode", "[at].*", "append or truncate"),
    ("priority", r"top|\d+", "100"),
    ("profile", ".*(none|all|energy|task|lustre|network).*", "task"),
    (
        "signal",
        r"([rb]{1,2}:)?(\d+|(sig)?(hup|int|quit|abrt|kill|alrm|term|chld|usr1|usr2|urg|cont|stop|tstp|ttin|ttou|xcpu|pipe))(@\d+)?",
        "B:USR1@60",
    ),
    ("thread-spec", r"\d+", "2"),
    ("wait-all-nodes", "[01]", "1"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OptionValue {
    Nothing,
    AttachedValue,
    Value,
}

#[derive(Debug, Clone, Copy)]
pub struct Spec {
    pub name: &'static str,
    short: &'static str,
    pub takes: OptionValue,
    pub since: Option<Release>,
}

fn all() -> impl Iterator<Item = Spec> {
    OPTIONS.split_whitespace().map(|entry| {
        let (entry, since) = entry.split_once('@').unwrap_or((entry, ""));
        let takes = match entry.chars().last() {
            Some('=') => OptionValue::Value,
            Some('?') => OptionValue::AttachedValue,
            _ => OptionValue::Nothing,
        };
        let names = entry.trim_end_matches(['=', '?']);
        let (name, short) = names.split_once('/').unwrap_or((names, ""));
        Spec { name, short, takes, since: Release::parse(since) }
    })
}

pub fn short(letter: char) -> Result<Spec> {
    all().find(|spec| spec.short.starts_with(letter)).ok_or_else(|| Error::new(format!("there is no option -{letter}")))
}

/// sbatch also takes any beginning of a name that only one option has.
pub fn long(given: &str) -> Result<Spec> {
    let begun: Vec<Spec> = all().filter(|spec| spec.name.starts_with(given)).collect();
    let dashed = |spec: &Spec| format!("--{}", spec.name);
    match (begun.iter().find(|spec| spec.name == given), begun.as_slice()) {
        (Some(spec), _) | (None, [spec]) => Ok(*spec),
        (None, []) => {
            let nearest =
                all().max_by_key(|spec| (strsim::jaro_winkler(&given.to_lowercase(), spec.name) * 1e6) as i64);
            let nearest = nearest.as_ref().map(dashed).unwrap_or_default();
            Err(Error::new(format!("there is no option --{given}"))
                .hint(format!("did you mean {nearest}? If a plugin of your site adds it, give --site-option {given}")))
        }
        (None, several) => {
            let names: Vec<String> = several.iter().take(4).map(dashed).collect();
            Err(Error::new(format!("--{given} is the beginning of several options, such as {}", names.join(", "))))
        }
    }
}

pub fn check_form(option: &str, value: &str) -> Result<()> {
    let Some((_, pattern, example)) = FORMS.iter().find(|(name, ..)| *name == option) else { return Ok(()) };
    let form = RegexBuilder::new(&format!("^({pattern})$")).case_insensitive(true).unicode(false).build();
    let form = form.expect("a valid pattern");
    if form.is_match(value.as_bytes()) {
        return Ok(());
    }
    Err(Error::new(format!("'{value}' is not a value that it takes")).hint(format!("write it as {example}")))
}
