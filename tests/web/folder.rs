use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use lameduck::testing::Client;
use lameduck::web::{Folder, compress};
use lameduck::{Response, Router};
use support::App;
use tempfile::TempDir;

use crate::{assert_refused, header, send, text};

/// `public` is served, and `secret.txt` lies beside it.
fn site() -> (TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    for (path, content) in [
        ("secret.txt", "secret"),
        ("public-too/secret.txt", "secret"),
        ("public/.env", "secret"),
        ("public/.git/config", "secret"),
        ("public/.well-known/security.txt", "contact"),
        ("public/.well-known/.key", "secret"),
        ("public/index.html", "home"),
        ("public/digits.txt", "0123456789"),
        ("public/empty.txt", ""),
        ("public/app.js", "js"),
        ("public/é & 100%.PNG", "png"),
        ("public/docs/index.html", "docs"),
        ("public/bare/data", "data"),
    ] {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let folder = Folder::new(dir.path().join("public")).unwrap();
    (dir, folder)
}

fn nested(folder: Folder) -> Client {
    Client::new(Router::new().nest("/s", folder.into_router())).unwrap()
}

#[test]
fn files_and_index_pages_are_served_with_their_types() {
    let (_dir, folder) = site();
    let client = nested(folder);
    for (path, content, content_type) in [
        ("/s/", "home", "text/html; charset=utf-8"),
        ("/s/docs/", "docs", "text/html; charset=utf-8"),
        ("/s/app.js?v=2", "js", "text/javascript; charset=utf-8"),
        ("/s/%C3%A9%20&%20100%25.PNG", "png", "image/png"),
        ("/s/bare/data", "data", "application/octet-stream"),
    ] {
        let reply = client.get(path);
        assert_eq!((text(&reply), header(&reply, "content-type")), (content, Some(content_type)));
        assert_eq!(header(&reply, "x-content-type-options"), Some("nosniff"));
    }
    assert_eq!(header(&client.get("/s"), "location"), Some("./s/"));
    assert_eq!(header(&client.get("/s/docs?a=b"), "location"), Some("./docs/?a=b"));
    assert_eq!(header(&client.post("/s/app.js", ""), "allow"), Some("GET, HEAD"));
    for path in ["/s/bare", "/s/bare/", "/s/app.js/", "/s/app.js/x", "/s/none"] {
        assert_eq!(client.get(path).status(), 404, "{path}");
    }
}

#[test]
fn nothing_outside_and_nothing_hidden_is_served_by_any_path_or_link() {
    let (dir, folder) = site();
    let public = dir.path().join("public");
    for (link, target) in [
        ("out", "../secret.txt"),
        ("up", ".."),
        ("beside", "../public-too"),
        ("env", ".env"),
        ("git", ".git"),
        ("cycle", "cycle"),
        ("bare/index.html", "../../secret.txt"),
        ("inside.txt", "docs/../digits.txt"),
        ("manual", "docs"),
    ] {
        symlink(target, public.join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(public.join("pipe")).status().unwrap().success());
    let _socket = UnixListener::bind(public.join("socket")).unwrap();
    let client = nested(folder);

    let absolute = dir.path().join("secret.txt").display().to_string();
    let paths = "../secret.txt %2e%2e/secret.txt ..%2Fsecret.txt docs/../../secret.txt \
        ..%5Csecret.txt .env %2Eenv .git/config ./app.js docs//index.html docs%2findex.html out \
        up/secret.txt beside/secret.txt env git/config cycle bare/ pipe socket app.js%00 %FF";
    for path in paths.split(' ').chain([&*absolute, &"a".repeat(5000)]) {
        assert_eq!(client.get(&format!("/s/{path}")).status(), 404, "{path}");
    }
    assert_eq!(text(&client.get("/s/inside.txt")), "0123456789");
    assert_eq!(text(&client.get("/s/manual/")), "docs");
}

#[test]
fn a_single_page_app_gets_its_page_but_a_missing_asset_gets_404() {
    let (_dir, folder) = site();
    let files = folder.fallback("index.html").cache_control("max-age=60").into_router();
    let client = Client::new(files.get("/api", |_| Ok(Response::text("api")))).unwrap();
    let page = client.get("/tickets/7");
    assert_eq!((text(&page), header(&page, "cache-control")), ("home", Some("no-cache")));
    assert_eq!(text(&send(&client, "GET /users/a.b", &["Accept: text/html,*/*"], "")), "home");
    assert_eq!(header(&client.get("/app.js"), "cache-control"), Some("max-age=60"));
    assert_eq!(text(&client.get("/api")), "api");
    for path in ["/branches/fix%2Flogin", "/bare%2Fdata", "/bare//data"] {
        assert_eq!(text(&client.get(path)), "home", "{path}");
    }
    for line in ["GET /missing.js", "GET /.env", "POST /tickets/7"] {
        assert_eq!(send(&client, line, &[], "").status(), 404, "{line}");
    }
}

#[test]
fn only_a_client_that_may_want_a_page_gets_the_fallback() {
    let (_dir, folder) = site();
    let client = nested(folder.fallback("index.html"));
    for (accept, status) in [
        ("text/html,application/xhtml+xml,*/*;q=0.8", 200),
        ("TEXT/HTML; charset=utf-8", 200),
        ("*/*", 200),
        ("application/json", 404),
        ("application/json, text/plain, */*", 404),
        ("text/event-stream", 404),
        ("image/avif,image/webp,*/*;q=0.8", 404),
        ("text/html;q=0, */*", 404),
    ] {
        let reply = send(&client, "GET /s/api/nope", &[&format!("Accept: {accept}")], "");
        let found = (reply.status().as_u16(), header(&reply, "vary"));
        assert_eq!(found, (status, Some("accept")), "{accept}");
    }
}

#[test]
fn well_known_is_served_but_never_its_hidden_files_or_the_fallback() {
    let (_dir, folder) = site();
    let client = nested(folder.fallback("index.html"));
    assert_eq!(text(&client.get("/s/.well-known/security.txt")), "contact");
    for path in [".well-known/.key", ".well-known/../.env", ".well-known/change-password"] {
        assert_eq!(client.get(&format!("/s/{path}")).status(), 404, "{path}");
    }
}

#[test]
fn what_build_tools_emit_has_the_type_that_browsers_expect() {
    let (dir, folder) = site();
    let client = nested(folder);
    let get = |name| {
        fs::write(dir.path().join("public").join(name), "").unwrap();
        client.get(&format!("/s/{name}"))
    };
    for (name, content_type) in [
        ("a.mjs", "text/javascript; charset=utf-8"),
        ("a.umd.CJS", "text/javascript; charset=utf-8"),
        ("a.css", "text/css; charset=utf-8"),
        ("a.js.map", "application/json"),
        ("a.wasm", "application/wasm"),
        ("a.webmanifest", "application/manifest+json"),
        ("a.woff", "font/woff"),
        ("a.woff2", "font/woff2"),
        ("a.otf", "font/otf"),
        ("a.avif", "image/avif"),
        ("a.svgz", "image/svg+xml"),
        ("a.js.gz", "application/gzip"),
        ("sitemap.xml", "application/xml"),
        (".well-known/apple-app-site-association", "application/json"),
    ] {
        let reply = get(name);
        assert_eq!(header(&reply, "content-type"), Some(content_type), "{name}");
        assert_eq!(header(&reply, "content-encoding"), (name == "a.svgz").then_some("gzip"));
    }
}

#[test]
fn a_file_that_may_not_be_read_gets_403_and_a_line_in_the_log() {
    const IS_CHILD: &str = "TEST_IS_UNPRIVILEGED";
    if std::env::var_os(IS_CHILD).is_none() {
        // Root may read any file. Another user may not reach this program by its own path.
        let is_root = rustix::process::geteuid().is_root();
        let program =
            if is_root { "/proc/self/exe".into() } else { std::env::current_exe().unwrap() };
        let mut command = Command::new(program);
        if is_root {
            command.uid(65534);
        }
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        let mut child = support::Process::spawn(command.env(IS_CHILD, "1").env("RUST_LOG", "warn"));
        assert!(child.wait().success());
        assert!(child.await_log("may not read this file").contains("public/digits.txt"));
        return;
    }
    env_logger::init();
    let (dir, folder) = site();
    let file = dir.path().join("public/digits.txt");
    fs::set_permissions(file, Permissions::from_mode(0o000)).unwrap();
    let app = App::start(support::config(), folder.fallback("index.html").into_router());
    assert_eq!(support::get(app.addr, "/digits.txt").status, 403);
    // The end of a drain flushes the log.
    app.life.drain();
    assert!(app.life.wait().is_clean());
}

#[test]
fn a_handler_sends_a_file_with_ranges_and_tags_and_only_from_its_folder() {
    let (dir, folder) = site();
    let routes = Router::new().get("/", move |req| folder.send(req, req.query::<String>("f")?));
    let client = Client::new(routes).unwrap();
    let part = send(&client, "GET /?f=digits.txt", &["Range: bytes=2-4"], "");
    assert_eq!((part.status().as_u16(), text(&part)), (206, "234"));
    let known = format!("If-None-Match: {}", header(&part, "etag").unwrap());
    assert_eq!(send(&client, "GET /?f=digits.txt", &[&known], "").status(), 304);

    let absolute = dir.path().join("secret.txt").display().to_string();
    for name in ["../secret.txt", &absolute, ".env", "docs", "none"] {
        assert_refused(&client.get(&format!("/?f={name}")), 404, "no file");
    }
}

/// Writes a file with the fixed time that Nix gives to all.
fn build(path: &Path, content: impl AsRef<[u8]>) {
    fs::write(path, content).unwrap();
    File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1)).unwrap();
}

fn etag(client: &Client, path: &str) -> String {
    header(&send(client, &format!("HEAD {path}"), &[], ""), "etag").unwrap().to_owned()
}

#[test]
fn changed_content_never_passes_for_the_old_though_its_time_and_length_are_the_same() {
    let (dir, folder) = site();
    let (client, file) = (nested(folder), dir.path().join("public/index.html"));
    for (headers, before, after) in [
        ("If-None-Match: TAG", 304, 200),
        ("If-None-Match: \"x\", W/TAG", 304, 200),
        ("If-None-Match: TAG|If-Modified-Since: DATE", 304, 200),
        ("If-Modified-Since: DATE", 200, 200),
        ("If-Match: TAG", 200, 412),
        ("Range: bytes=1-|If-Range: TAG", 206, 200),
        ("Range: bytes=1-|If-Range: DATE", 200, 200),
        ("Range: bytes=1-|If-Range: W/TAG", 200, 200),
    ] {
        build(&file, "<script src=a1.js>");
        let headers = headers.replace("TAG", &etag(&client, "/s/"));
        let headers = headers.replace("DATE", "Thu, 01 Jan 1970 00:00:01 GMT");
        let status = || send(&client, "GET /s/", &Vec::from_iter(headers.split('|')), "").status();
        assert_eq!(status(), before, "{headers}");
        build(&file, "<script src=b2.js>");
        assert_eq!(status(), after, "{headers}");
    }
    // A cache in front would answer 304 by the date.
    assert_eq!(header(&client.get("/s/"), "last-modified"), None);
}

#[test]
fn replicas_give_the_same_content_the_same_tag() {
    let ((first_dir, first), (_second_dir, second)) = (site(), site());
    build(&first_dir.path().join("public/app.js"), "js");
    assert_eq!(etag(&nested(first), "/s/app.js"), etag(&nested(second), "/s/app.js"));
}

#[test]
fn a_tag_that_is_remembered_changes_with_its_file() {
    let (dir, folder) = site();
    let (client, file) = (nested(folder), dir.path().join("public/app.js"));
    build(&file, "v1");
    let changed = UNIX_EPOCH + Duration::from_secs(file.metadata().unwrap().ctime() as u64);
    support::eventually("the file is old enough for its tag to be remembered", || {
        changed.elapsed().is_ok_and(|age| age > Duration::from_secs(3))
    });
    let old = etag(&client, "/s/app.js");
    assert_eq!(etag(&client, "/s/app.js"), old);
    build(&file, "v2");
    assert_ne!(etag(&client, "/s/app.js"), old);
}

#[test]
fn a_large_file_keeps_its_tag_across_a_restart_until_it_is_replaced() {
    let (dir, folder) = site();
    let public = dir.path().join("public");
    build(&public.join("video"), vec![1; 17 << 20]);
    let client = nested(folder);
    let old = etag(&client, "/s/video");
    assert_eq!(etag(&nested(Folder::new(&public).unwrap()), "/s/video"), old);
    build(&public.join("next"), vec![2; 17 << 20]);
    fs::rename(public.join("next"), public.join("video")).unwrap();
    assert_ne!(etag(&client, "/s/video"), old);
}

#[test]
fn one_range_is_served_and_what_is_malformed_is_ignored() {
    let (_dir, folder) = site();
    let client = nested(folder);
    let get = |file, range| {
        send(&client, &format!("GET /s/{file}.txt"), &[&format!("Range: {range}")], "")
    };
    for (range, content, content_range) in [
        ("bytes=2-4", "234", "bytes 2-4/10"),
        ("Bytes=9-", "9", "bytes 9-9/10"),
        ("bytes=-3", "789", "bytes 7-9/10"),
        ("bytes=-50", "0123456789", "bytes 0-9/10"),
        ("bytes=8-99999999999999999999999", "89", "bytes 8-9/10"),
    ] {
        let reply = get("digits", range);
        assert_eq!((reply.status().as_u16(), text(&reply)), (206, content));
        assert_eq!(header(&reply, "content-range"), Some(content_range));
    }
    for range in ["bytes=10-", "bytes=20-30", "bytes=-0"] {
        let reply = get("digits", range);
        assert_eq!(
            (reply.status().as_u16(), header(&reply, "content-range")),
            (416, Some("bytes */10"))
        );
    }
    for range in ["bytes=4-2", "bytes=0-1,3-4", "bytes=-", "bytes=+1-", "lines=1-2"] {
        assert_eq!(text(&get("digits", range)), "0123456789", "{range}");
    }
    assert_eq!(get("empty", "bytes=0-").status(), 200);
}

#[test]
fn a_large_file_and_its_ranges_arrive_whole_on_one_connection() {
    let (dir, folder) = site();
    let mut content = vec![0; 3_000_000];
    fastrand::Rng::with_seed(1).fill(&mut content);
    fs::write(dir.path().join("public/large.txt"), &content).unwrap();
    let app = App::start(support::config(), folder.into_router().wrap(compress));
    let mut client = support::Client::connect(app.addr);
    let request =
        |method, headers| format!("{method} /large.txt HTTP/1.1\r\nHost: a\r\n{headers}\r\n");

    let head = client.send(request("HEAD", "")).unwrap().head().unwrap();
    assert_eq!(head.header("content-length"), Some("3000000"));
    let range = request("GET", "Range: bytes=70000-2099999\r\nAccept-Encoding: gzip\r\n");
    assert!(client.send(range).unwrap().reply().unwrap().body == content[70_000..2_100_000]);
    assert!(client.get("/large.txt").unwrap().body == content);
    assert_eq!(client.get("/digits.txt").unwrap().text(), "0123456789");
}

#[test]
fn a_link_at_the_root_is_followed_afresh_as_kubernetes_swaps_it() {
    let mount = tempfile::tempdir().unwrap();
    let publish = |version: &str| {
        fs::create_dir(mount.path().join(version)).unwrap();
        fs::write(mount.path().join(version).join("a.txt"), version).unwrap();
        symlink(version, mount.path().join("..new")).unwrap();
        fs::rename(mount.path().join("..new"), mount.path().join("..data")).unwrap();
    };
    publish("..1");
    let client = nested(Folder::new(mount.path().join("..data")).unwrap());
    assert_eq!(text(&client.get("/s/a.txt")), "..1");
    publish("..2");
    assert_eq!(text(&client.get("/s/a.txt")), "..2");
}

#[test]
fn a_304_repeats_the_tag_of_the_copy_that_the_client_has() {
    let (dir, folder) = site();
    fs::write(dir.path().join("public/long.txt"), "x".repeat(1000)).unwrap();
    let client = Client::new(folder.into_router().wrap(compress)).unwrap();
    for accepted in ["Accept-Encoding: gzip", "Accept-Encoding: identity"] {
        let first = send(&client, "GET /long.txt", &[accepted], "");
        let known = format!("If-None-Match: {}", header(&first, "etag").unwrap());
        let second = send(&client, "GET /long.txt", &[accepted, &known], "");
        assert_eq!(second.status(), 304);
        for name in ["etag", "vary", "cache-control"] {
            assert_eq!(header(&second, name), header(&first, name), "{accepted}");
        }
    }
}

#[test]
fn a_folder_that_does_not_exist_is_reported_by_name() {
    assert!(Folder::new("/no/such").unwrap_err().to_string().contains("\"/no/such\""));
}
