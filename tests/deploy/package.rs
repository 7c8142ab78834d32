//! The README's program runs in a new crate that depends on the package, and the drill installs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use support::{Client, Process, Signal, Testbed, eventually};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn program() -> String {
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let block = readme.split_once("```rust").unwrap().1.split_once('\n').unwrap().1;
    block.split_once("```").unwrap().0.into()
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

/// Builds and runs the program with this line under `[dependencies]`.
fn greets_with(name: &str, dependency: &str) {
    let folder = TempDir::new().unwrap();
    let manifest =
        format!("[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n{dependency}\n");
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("src/main.rs"), program()).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers");
    run(support::cargo().current_dir(&folder).args(["build", "-q", "--target-dir"]).arg(&target));

    // The program has no logger to tell its port with. This one is below those that tests are given.
    let addr = std::iter::repeat_with(|| ([127, 0, 0, 1], fastrand::u16(20_000..30_000)).into())
        .find(|addr: &std::net::SocketAddr| std::net::TcpListener::bind(addr).is_ok())
        .unwrap();
    let mut command = Command::new(target.join("debug").join(name));
    command.env("RUST_LOG", "off");
    let mut app = Process::spawn(
        command.env("LAMEDUCK_ADDR", addr.to_string()).env("LAMEDUCK_DRAIN_MIN", "0"),
    );
    let get = |target| Client::try_connect(addr).and_then(|mut client| client.get(target));
    eventually("it is ready", || get("/readyz").is_ok_and(|reply| reply.status == 200));
    assert_eq!(get("/hello/duck").unwrap().text(), "Hello, duck!");
    app.signal(Signal::TERM);
    assert!(app.wait().success());
    assert_eq!(app.log(), "", "the library prints nothing");

    let unasked = Process::spawn(command.env_remove("RUST_LOG"));
    unasked.await_log("] listening on http://");
}

#[test]
fn the_program_in_the_readme_is_short_and_calls_run() {
    assert!(program().lines().count() <= 12 && program().contains("lameduck::run("));
}

/// Unpacks the output of `cargo package` in `folder`, and returns the crate's root.
pub fn package(folder: &TempDir) -> PathBuf {
    let mut cargo = support::cargo();
    cargo.current_dir(ROOT).args(["package", "-q", "--no-verify", "--allow-dirty", "--target-dir"]);
    run(cargo.arg(folder.path()));
    let name = concat!("lameduck-", env!("CARGO_PKG_VERSION"));
    run(Command::new("tar").current_dir(folder).arg("xzf").arg(format!("package/{name}.crate")));
    folder.path().join(name)
}

#[test]
#[ignore = "needs tar, and builds a crate"]
fn the_readme_program_runs_on_the_package() {
    let folder = TempDir::new().unwrap();
    greets_with("from-package", &format!("lameduck = {{ path = {:?} }}", package(&folder)));
}

/// Packaging rewrites the manifest, so this covers the one in the repository.
#[test]
#[ignore = "builds a crate"]
fn installing_from_a_checkout_gives_a_working_drill() {
    let folder = TempDir::new().unwrap();
    let mut cargo = support::cargo();
    cargo.args(["install", "-q", "--debug", "--locked", "--features", "cli,json"]);
    cargo.args(["--path", ROOT]).arg("--root").arg(folder.path());
    run(cargo.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("consumers")));

    let mut drill = Command::new(folder.path().join("bin/lameduck"));
    drill.args(["drill", "--scenario", "scale-down", "--lag", "500ms", "--rate", "50", "--"]);
    run(drill.arg(Testbed::path()).env("LAMEDUCK_DRAIN_MIN", "1s"));
}

/// `cargo install` ignores dev-dependencies, and fails if a feature that it is given names one.
#[test]
fn no_feature_names_the_crate_that_supports_the_tests() {
    let manifest = fs::read_to_string(Path::new(ROOT).join("Cargo.toml")).unwrap();
    assert!(!manifest.contains("\"support/"));
}
