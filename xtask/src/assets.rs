//! Finds or installs the programs of a real control plane.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

const KUBERNETES: &str = "1.34.3";
/// conda-forge's etcd, on which the API server refuses streaming lists.
const OLD_ETCD: &str = "3.4.16";

const PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

pub(crate) struct Assets {
    pub(crate) api_server: PathBuf,
    /// The folders of those that tests look for on `PATH`.
    on_path: Vec<PathBuf>,
    /// One on which the API server accepts streaming lists. This one or the next is always there.
    pub(crate) new_etcd: Option<PathBuf>,
    /// One on which it refuses them.
    pub(crate) old_etcd: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Wanted {
    /// This version of Kubernetes, such as 1.33.4. If conda-forge lacks it, its API server is built with Go
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes: Option<String>,
}

impl Wanted {
    /// From 1.38 on, a server cannot have them turned off.
    pub(crate) fn always_streams_lists(&self) -> bool {
        self.kubernetes.as_deref().is_some_and(|version| minor(version) >= 38)
    }

    /// Whether it is of the minor version that the embedded server imitates.
    pub(crate) fn is_imitated(&self) -> bool {
        self.kubernetes.as_deref().is_none_or(|version| minor(version) == minor(KUBERNETES))
    }
}

/// The 34 of 1.34.3.
pub(crate) fn minor(version: &str) -> u32 {
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default()
}

fn version(text: &str) -> Result<String> {
    let text = text.trim_start_matches('v');
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let release =
        text.split_once("-rc.").filter(|(_, number)| is_number(number)).map_or(text, |(release, _)| release);
    let is_whole = matches!(Vec::from_iter(release.split('.'))[..], ["1", minor, patch] if is_number(minor) && is_number(patch));
    ensure!(is_whole, "expected a version such as {KUBERNETES}");
    Ok(text.to_owned())
}

/// Looks in `KUBEBUILDER_ASSETS` and on `PATH`, and installs what is missing into the user's cache folder.
pub(crate) fn find(wanted: &Wanted) -> Result<Assets> {
    let mut folders: Vec<PathBuf> =
        env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().collect();
    folders.extend(search_path("PATH"));
    let complete = PROGRAMS.iter().all(|name| locate(&folders, name).next().is_some());
    if (!complete || etcd(&folders, false)?.is_none())
        && let Some(installed) = install(&folders, KUBERNETES)?
    {
        folders.push(installed);
    }
    // The tests of certificates hold us to this kubectl. An older one that happens to be on PATH knows no policies.
    let beside_server = locate(&folders, "kube-apiserver").next().map(|path| path.with_file_name("kubectl"));
    let kubectl =
        beside_server.filter(|path| path.is_file()).map_or_else(|| require(&folders, "kubectl"), Ok)?;
    if let Some(version) = &wanted.kubernetes {
        let built = cache_folder()?.join(format!("kube-apiserver-{version}"));
        let is_built = built.join("kube-apiserver").exists();
        let packaged = (!is_built).then(|| install(&folders, version).ok()).flatten().flatten();
        if packaged.is_none() && !is_built {
            crate::api_server::build(version, &built)?;
        }
        folders.insert(0, packaged.unwrap_or(built));
    }
    let old_etcd = etcd(&folders, false)?;
    let api_server = require(&folders, "kube-apiserver")?;
    // Only some tests need the controllers, and they say so if one is missing.
    let controllers = PROGRAMS[1..3].iter().filter_map(|name| locate(&folders, name).next());
    let on_path =
        [kubectl].into_iter().chain(controllers).filter_map(|program| Some(program.parent()?.into()));
    let on_path = on_path.collect();
    let new_etcd = match etcd(&folders, true)? {
        None => build_etcd(&folders)?,
        found => found,
    };
    if new_etcd.is_none() && old_etcd.is_none() {
        require(&folders, "etcd")?;
    }
    Ok(Assets { api_server, on_path, new_etcd, old_etcd })
}

impl Assets {
    pub(crate) fn newest_etcd(&self) -> &Path {
        self.new_etcd.as_ref().or(self.old_etcd.as_ref()).expect("find() fails without an etcd")
    }

    /// Sets the environment by which the testkit finds the programs, and puts kubectl on `PATH`.
    pub(crate) fn export(&self, command: &mut Command) -> Result<()> {
        let path = self.on_path.iter().cloned().chain(search_path("PATH"));
        command.env("PATH", env::join_paths(path)?);
        command.env("KUBEBUILDER_ASSETS", self.api_server.parent().context("kube-apiserver has no folder")?);
        command.env("KUBE_TESTKIT_ETCD", env::join_paths(self.new_etcd.iter().chain(&self.old_etcd))?);
        Ok(())
    }
}

/// Outside `target/`, so that `cargo clean` keeps it and every checkout shares it.
fn cache_folder() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let base =
        named.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    let folder = base.join("kube-informer");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

fn search_path(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|entry| !entry.as_os_str().is_empty()).collect()
}

/// Absolute, because each test runs in its crate's folder.
fn locate(folders: &[PathBuf], name: &str) -> impl Iterator<Item = PathBuf> {
    folders
        .iter()
        .filter_map(move |folder| std::path::absolute(folder.join(name)).ok())
        .filter(|path| path.is_file())
}

fn require(folders: &[PathBuf], name: &str) -> Result<PathBuf> {
    let Some(program) = locate(folders, name).next() else {
        bail!(
            "cannot find {name}.\nInstall micromamba and run this again: it fetches kube-apiserver, kubectl and etcd \
             from conda-forge.\nOr put the three on PATH, or name their folder in KUBEBUILDER_ASSETS \
             (`setup-envtest use -p path` prints one)."
        );
    };
    Ok(program)
}

fn etcd(folders: &[PathBuf], streaming: bool) -> Result<Option<PathBuf>> {
    for program in search_path("KUBE_TESTKIT_ETCD").into_iter().chain(locate(folders, "etcd")) {
        let printed = crate::output(Command::new(&program).arg("--version"))?;
        let version = printed.split_whitespace().nth(2).unwrap_or_default();
        let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if (numbers >= vec![3, 5, 13] || matches!(numbers[..], [3, 4, patch] if patch >= 31)) == streaming {
            return Ok(Some(std::path::absolute(program)?));
        }
    }
    Ok(None)
}

fn install(folders: &[PathBuf], version: &str) -> Result<Option<PathBuf>> {
    let prefix = cache_folder()?.join(format!("kubernetes-{version}"));
    // Written last, so that an interrupted install is done again.
    let done = prefix.join("installed");
    if !done.exists() {
        let Some(micromamba) = locate(folders, "micromamba").next() else { return Ok(None) };
        eprintln!("Installing Kubernetes {version} and etcd {OLD_ETCD} in {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let mut command = Command::new(micromamba);
        command.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]).arg(&prefix);
        command.args(["server", "client"].map(|part| format!("kubernetes-{part}={version}")));
        crate::run(command.arg(format!("etcd={OLD_ETCD}")))?;
        fs::write(done, "")?;
    }
    Ok(Some(prefix.join("bin")))
}

fn build_etcd(folders: &[PathBuf]) -> Result<Option<PathBuf>> {
    let module = crate::root().join("peers/etcd");
    let manifest = fs::read_to_string(module.join("go.mod")).context("cannot read peers/etcd/go.mod")?;
    let mut words = manifest.split_whitespace().skip_while(|word| *word != "go.etcd.io/etcd/server/v3");
    let version = words.nth(1).context("peers/etcd/go.mod does not pin etcd")?;
    let program = cache_folder()?.join(format!("etcd-{version}"));
    if !program.exists() {
        let Some(go) = locate(folders, "go").next() else { return Ok(None) };
        eprintln!("Building etcd {version} as {}", program.display());
        let partial = program.with_added_extension(std::process::id().to_string());
        crate::run(
            Command::new(go).current_dir(module).args(["build", "-buildvcs=false", "-o"]).arg(&partial),
        )?;
        fs::rename(partial, &program)?;
    }
    Ok(Some(program))
}
