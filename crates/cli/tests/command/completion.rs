//! Completion in a real bash, and through a real kubectl.

use std::path::Path;

use crate::harness::{BINARY, Running, isolated};

/// With the built programs on `PATH`.
async fn run(program: impl AsRef<std::ffi::OsStr>, words: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_kubectl_complete-deltas")).parent().unwrap();
    assert!(Path::new(BINARY).starts_with(built));
    let path = format!("{}:{}", built.display(), std::env::var("PATH").unwrap());
    Running::start(isolated(program, folder.path()).env("PATH", path).args(words)).end().await.success().out
}

/// The candidates without their descriptions, and the last line.
fn words(answer: &str) -> String {
    Vec::from_iter(answer.lines().map(|line| line.split('\t').next().unwrap())).join(" ")
}

#[tokio::test]
async fn bash_completes_the_flags_of_a_subcommand() {
    let script = r#"
        source <(kubectl-deltas completions bash)
        function=$(complete -p kubectl-deltas | sed 's/.*-F \([^ ]*\).*/\1/')
        COMP_WORDS=(kubectl-deltas "$@") COMP_CWORD=$#
        $function kubectl-deltas "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[@]}""#;
    for (line, expected) in [("wat", "watch\n"), ("watch --rec", "--record\n"), ("replay r -o br", "brief\n")]
    {
        let words = Vec::from_iter(["-c", script, "bash"].into_iter().chain(line.split(' ')));
        assert_eq!(run("bash", &words).await, expected, "{line}");
    }
}

const ANSWERS: [(&str, &str); 9] = [
    ("", "lab watch replay serve sweep completions help :4"),
    ("watch --rec", "--record :4"),
    ("-n watch replay r --res", "--restore :4"),
    ("watch cm --kubec", "--kubeconfig :4"),
    ("watch cm -o br", "brief :4"),
    ("watch cm --output=di", "diff :4"),
    ("watch cm --record ", ":0"),
    ("replay --net ", ":0"),
    ("completions ba", "bash :4"),
];

/// In utkuozdemir/pv-migrate#289, a plugin is completed under its own name, and as `kubectl NAME` gives only files.
#[tokio::test]
async fn kubectl_gets_subcommands_flags_values_or_files() {
    for (line, expected) in ANSWERS {
        assert_eq!(
            words(&run("kubectl_complete-deltas", &Vec::from_iter(line.split(' '))).await),
            expected,
            "{line}"
        );
    }
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver, for its kubectl: cargo xtask e2e"]
async fn the_real_kubectl_passes_the_answers_on() {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join("kubectl"));
    let kubectl = assets.filter(|path| path.exists()).unwrap_or("kubectl".into());
    for (line, expected) in ANSWERS {
        let typed = Vec::from_iter(["__complete", "deltas"].into_iter().chain(line.split(' ')));
        assert_eq!(words(&run(&kubectl, &typed).await), expected, "{line}");
    }
}
