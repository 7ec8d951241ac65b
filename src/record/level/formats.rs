//! The text formats that the general rules of [`header`](super::header) would miss or misread.

use std::sync::LazyLock;

use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

use super::evidence::Rank::{self, Default, Doubtful, Hinted, Stamped, Stated};
use super::scales::{self, Scale};
use crate::record::Severity::{self, Critical, Error, Fatal, Info, Unknown, Warn};
use crate::record::json::parse_number;
use Level::{FirstNumber, FirstWord, Fixed, LastNumber, LastWord, UpperWord};

/// Each pattern is tried from the start of a token of the header, and the first row that matches wins.
/// `DATE` and `TIME` stand for the usual spellings of those.
#[rustfmt::skip]
pub const FORMATS: &[Format] = &[
    prefix("Docker",      Default, Fixed(Error), r"<27>(1 \S+ \S+|[A-Z]\w\w [ \d]\d TIME( \S+)?|DATETTIME\S* \S+) (docker/)?[0-9a-f]{12}(\[\d+\]:| \S+ \S+ -) "),
    prefix("syslog",      Stamped, FirstNumber(scales::syslog_priority), r#"<\d{1,3}>(1 (\S+ ){5}(-|(\[([^\]"]|"([^"\\]|\\.)*")*\])+) ?)?"#),
    prefix("syslog",      Stamped, Fixed(Unknown), r"@cee: ?|\xEF\xBB\xBF"),
    prefix("BusyBox",     Stamped, LastWord, r"(kern|user|mail|daemon|auth|authpriv|syslog|cron|local\d)\.(emerg|alert|crit|err|warn|warning|notice|info|debug) ").anywhere(),
    prefix("CRI",         Stamped, Fixed(Unknown), r"DATETTIME\S* std(out|err) [FP] "),
    prefix("PHP-FPM",     Default, FirstWord, r"NOTICE: PHP message: "),
    prefix("Fluent",      Stamped, Fixed(Unknown), r#"\[("[\w.-]+", ?)?\d{10}(\.\d+)?, ?"#),
    line("klog, glog",    Stated, LastWord, r"[IWEF](\d{4})?[01]\d[0-3]\d \d\d:"),
    line("spdlog",        Stated, LastWord, r"\[DATE TIME\] \[[^\]\n]*\] \[(trace|debug|info|warning|error|critical)\] "),
    line("Python",        Stated, LastWord, r"DATE TIME - \S+ - (DEBUG|INFO|WARNING|ERROR|CRITICAL) - "),
    line("Logback",       Stated, UpperWord, r"\[[a-z][a-z0-9-]*\] +(TRACE|DEBUG|INFO|WARN|ERROR|FATAL) +\w+(\.[\w$]+)+ +- "),
    line("an access log", Stated, Fixed(Unknown), r"\d{1,3}(\.\d+){3} \S+ \S+ \[\d\d/"),
    line("java.util.logging", Stated, LastWord, r"\w{3,5}\.? \d\d?, \d{4} \d?\d:\d\d:\d\d [^\n]*\n(SEVERE|WARNING|INFO|CONFIG|FINE|FINER|FINEST): "),
    line("java.util.logging", Stated, LastWord, r"(CONFIG|FINE|FINER|FINEST): "),
    line(".NET",          Stated, FirstWord, r"(crit|fail|warn|info|dbug|trce): [A-Z]"),
    line("nginx, Apache, HAProxy", Stated, Fixed(Critical), r"\[alert\] (\d+#\d+: |\[(client|pid) )|\[ALERT\] +(\d+/\d+ )?\(\d+\) : "),
    line("LTSV",          Stated, LastWord, r"level:[A-Za-z]+\t"),
    line("NestJS",        Stated, Fixed(Info), r"LOG \[\w+\] "),
    line("npm",           Stated, LastWord, r"npm (error|ERR!|warn|WARN|notice|info|http|verbose) "),
    line("logcat",        Stated, LastWord, r"(\d{4}-)?\d\d-\d\d TIME +\d+ +\d+ [VDIWEF] "),
    line("logcat",        Stated, FirstWord, r"[VDIWEF]/[\w.-]+ *\( *\d+\): "),
    line("one letter",    Stated, LastWord, r"[DIWE]! |[\[<][TDIWECF][\]>] |[DIWECF] (\[\d\d/|\[?DATE[ T]\d|\(\d+\) )|\[[DIWEC] \d"),
    line("one letter",    Stated, FirstWord, r"[DIWEF] +[A-Z_-]+ +\[\w+\] "),
    line("one letter",    Doubtful, FirstWord, r"[WE] +[A-Za-z\[]"),
    line("Redis",         Stated, Fixed(Warn), r"\d+:[MSCX] \d\d \w{3} \d{4} TIME # "),
    line("Redis",         Stated, Fixed(Info), r"\d+:[MSCX] \d\d \w{3} \d{4} TIME [*.-] "),
    line("CSV",           Stated, LastWord, r#"DATE TIME \w+,(("[^"]*")*,|[^",]*,){10}(DEBUG\d?|LOG|INFO|NOTICE|WARNING|ERROR|FATAL|PANIC),"#),
    line("CSV",           Stated, LastWord, r#""?DATE[ T]TIME[^,;\s]*([,;][^,;\s]*){0,2}?[,;]"?(?i:trace|debug|info|warn|warning|error|critical|fatal)"?[,;]"#),
    line("Cisco",         Stated, LastNumber(scales::syslog), r"%[A-Z][A-Z0-9_]*(-[A-Z][A-Z0-9_]*)?-[0-7]-").anywhere(),
    line("CEF, LEEF",     Stated, LastNumber(scales::threat), r"CEF:\d\|(([^|\\]|\\.)*\|){5}\d\d?\||LEEF:[^\n]*?[\t|^]sev=\d\d?").anywhere(),
    line("XML",           Stated, LastNumber(scales::windows), r"<Event (?s:.)*?<Level>\d"),
    line("XML",           Stated, LastWord, r#"<(log4j:event|Event) [^>]*?level="\w+|<record>(?s:.)*?<level>\w+"#),
    line("OpenSSH",       Hinted, Fixed(Error), r"sshd\[\d+\]: fatal: |fatal: [^\n]*\[preauth\]").anywhere(),
    line("Go",            Hinted, Fixed(Fatal), r"panic: |fatal error: |(\[signal )?SIG(SEGV|ABRT|BUS|ILL|FPE): |unexpected fault address |runtime: (out of memory|goroutine stack exceeds)"),
    line("Go",            Hinted, Fixed(Error), r"panic serving "),
    line("Rust",          Hinted, Fixed(Fatal), r"thread '[^'\n]*'( \(\d+\))? (panicked at|has overflowed)|fatal runtime error: |memory allocation of \d+ bytes failed"),
    line("JVM",           Hinted, Fixed(Fatal), r"# +(A fatal error has been detected|There is insufficient memory)|Terminating due to java\.|Error occurred during initialization of VM"),
    line("JVM",           Hinted, Fixed(Error), r#"Exception in thread |Error: Could not find or load main class"#),
    line("Python",        Hinted, Fixed(Fatal), r"Fatal Python error: "),
    line("Python",        Hinted, Fixed(Error), r"(Exception Group )?Traceback \(most recent call last\)|Task exception was never retrieved"),
    line(".NET",          Hinted, Fixed(Fatal), r"Unhandled [eE]xception[.:]|Stack overflow\.|Process terminated\."),
    line("PHP",           Hinted, Fixed(Fatal), r"(PHP )?(Fatal|Parse) error: "),
    line("PHP",           Hinted, LastWord, r"PHP (Warning|Notice): "),
    line("Ruby",          Hinted, Fixed(Error), r"\S+\.rb:\d+:in [`'][^\n]*\([\w:]*(Error|Exception)\)"),
    line("Erlang",        Hinted, Fixed(Error), r"=(CRASH|ERROR) REPORT=|\*\* \((EXIT|exit|\w+Error)"),
    line("Erlang",        Hinted, Fixed(Fatal), r"Kernel pid terminated|Crash dump is being written"),
    line("C, C++",        Hinted, Fixed(Fatal), r"terminate called |\*\*\* Terminating app |(libc\+\+abi\S* )terminating|(\[BUG\] )?Segmentation fault|(Aborted|Bus error|Illegal instruction|Floating point exception) +\(core dumped\)"),
    line("C, C++",        Hinted, Fixed(Fatal), r"\*\*\* (stack smashing|buffer overflow) detected|double free or corruption|free\(\): (invalid|double)|Assertion (failed: |[`'][^\n]*' failed)|==\d+== ?ERROR: "),
    line("Linux",         Hinted, Fixed(Fatal), r"Kernel panic - |BUG: (unable to handle|kernel NULL|soft lockup)|kernel BUG at "),
    line("Linux",         Hinted, Fixed(Error), r"(Memory cgroup out|Out) of [mM]emory: Kill|segfault at |general protection fault|Main process exited, code=(dumped|killed)|Failed with result '|Killed\s*$"),
    line("Linux",         Hinted, Fixed(Error), r"invoked oom-killer|exec \S+: exec format error").anywhere(),
    line("Lambda",        Hinted, Fixed(Error), r"Task timed out after |RequestId: \S+ Error: Runtime exited"),
    line("an exception",  Hinted, Fixed(Error), r"(Uncaught )?([a-z][\w$]*\.)*[A-Z][\w$]*(Error|Exception)(: | \[ERR_|\r?\n|$)|\[?UnhandledPromiseRejection|Uncaught (Error|exception)|Unhandled rejection|Error from server"),
];

/// How far a pattern may look.
const WINDOW_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub producer: &'static str,
    pub rank: Rank,
    /// Whether a transport put it in front of the program's own line.
    pub is_prefix: bool,
    /// Whether it counts after a word too, such as a host's name.
    pub may_follow_word: bool,
    level: Level,
    pattern: &'static str,
}

/// Where the matched text has its level.
#[derive(Clone, Copy, Debug)]
enum Level {
    Fixed(Severity),
    FirstWord,
    LastWord,
    /// The first that is in upper case.
    UpperWord,
    FirstNumber(Scale),
    LastNumber(Scale),
}

const fn line(producer: &'static str, rank: Rank, level: Level, pattern: &'static str) -> Format {
    Format { producer, rank, is_prefix: false, may_follow_word: false, level, pattern }
}

const fn prefix(producer: &'static str, rank: Rank, level: Level, pattern: &'static str) -> Format {
    Format { is_prefix: true, ..line(producer, rank, level, pattern) }
}

impl Format {
    const fn anywhere(self) -> Self {
        Self { may_follow_word: true, ..self }
    }

    pub fn severity(&self, matched: &[u8]) -> Severity {
        let mut words = matched.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty());
        let mut numbers = matched.split(|byte| !byte.is_ascii_digit()).filter_map(parse_number);
        match self.level {
            Fixed(severity) => Some(severity),
            FirstWord => words.next().map(Severity::from_label),
            LastWord => words.next_back().map(Severity::from_label),
            UpperWord => words.find(|word| word.iter().all(u8::is_ascii_uppercase)).map(Severity::from_label),
            FirstNumber(scale) => numbers.next().map(scale),
            LastNumber(scale) => numbers.next_back().map(scale),
        }
        .unwrap_or_default()
    }
}

/// All rows in one automaton, so that a row costs nothing until a line begins like it.
static AUTOMATON: LazyLock<DFA> = LazyLock::new(|| {
    let spell_out = |format: &Format| {
        format.pattern.replace("DATE", r"\d{4}-\d\d-\d\d").replace("TIME", r"\d\d:\d\d:\d\d([.,]\d+)?")
    };
    DFA::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .thompson(thompson::Config::new().utf8(false))
        .build_many(&FORMATS.iter().map(spell_out).collect::<Vec<_>>())
        .expect("a test reads a sample of each format")
});

/// The automaton's states that have been needed so far.
#[derive(Debug, Default)]
pub struct Formats(Option<Box<Cache>>);

impl Formats {
    /// The format with which the text begins, and the length of the match.
    #[inline]
    pub fn find(&mut self, text: &[u8]) -> Option<(&'static Format, usize)> {
        let automaton = &*AUTOMATON;
        let states = self.0.get_or_insert_with(|| Box::new(automaton.create_cache()));
        // Stepped by hand, since most attempts end within a few bytes, and a search would take longer to set up.
        let mut state = automaton.start_state(states, &start::Config::new().anchored(Anchored::Yes)).ok()?;
        let (text, mut found) = (&text[..text.len().min(WINDOW_BYTES)], None);
        // A match shows one step after its last byte.
        let mut note = |state: LazyStateID, states: &Cache, length| {
            if state.is_match() {
                found = Some((&FORMATS[automaton.match_pattern(states, state, 0).as_usize()], length));
            }
        };
        for (at, &byte) in text.iter().enumerate() {
            state = automaton.next_state(states, state, byte).ok()?;
            if state.is_dead() {
                return found;
            }
            note(state, states, at);
        }
        note(automaton.next_eoi_state(states, state).ok()?, states, text.len());
        found
    }
}
