use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::{fs, io};

use lameduck::http::Method;
use lameduck::testing::Client;
use lameduck::web::FormFile;
use lameduck::{Response, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::forms::{FORM, MULTIPART, multipart};
use crate::{assert_refused, send, text};

type Part<'a> = (&'a [u8], &'a [u8]);

const CAPTION: Part = (b"name=caption", b"Ducks");
const PHOTO: Part = (b"name=photo; filename=a.png\r\nContent-Type: image/png", b"first");
const NO_PHOTO: Part = (b"name=photo; filename=\"\"", b"");

#[derive(Deserialize)]
struct Photo {
    caption: String,
    photo: FormFile,
}

/// The manual's recipe.
fn recipe(target: PathBuf) -> Client {
    let routes = Router::new().upload(Method::POST, "/", 1 << 20, move |req| {
        let form: Photo = req.form_as()?;
        form.photo.save(&target)?;
        Ok(Response::text(form.caption))
    });
    Client::new(routes).unwrap()
}

#[test]
fn a_saved_file_is_replaced_only_by_a_valid_form_with_one_whole_file() {
    let dir = tempfile::tempdir().unwrap();
    let target = dir.path().join("photo");
    fs::write(&target, "old").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    let client = recipe(target.clone());
    let whole = multipart(&[CAPTION, PHOTO]);
    for (content_type, form, naming) in [
        (MULTIPART, multipart(&[CAPTION, NO_PHOTO]), "`photo` is missing"),
        (MULTIPART, multipart(&[CAPTION]), "`photo` is missing"),
        (MULTIPART, multipart(&[CAPTION, PHOTO, PHOTO]), "`photo` is not valid: it is given twice"),
        (MULTIPART, multipart(&[PHOTO]), "`caption` is missing"),
        (MULTIPART, multipart(&[CAPTION, (b"name=photo", b"0")]), "it is text"),
        (MULTIPART, whole[..whole.len() - 12].to_vec(), "multipart"),
        (FORM, "caption=Ducks&photo=a.png".into(), "multipart/form-data"),
    ] {
        assert_refused(&send(&client, "POST /", &[content_type], form), 400, naming);
        assert_eq!(fs::read(&target).unwrap(), b"old");
    }
    assert_eq!(text(&send(&client, "POST /", &[MULTIPART], whole)), "Ducks");
    assert_eq!(fs::read(&target).unwrap(), b"first");
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

/// Reads a form on an upload route and on a plain one, and returns what both made of it.
fn read<T: DeserializeOwned + Send + 'static>(parts: &[Part]) -> [T; 2] {
    let (sender, forms) = mpsc::channel();
    let handler = move |req: &mut lameduck::Request| {
        sender.send(req.form_as()?).unwrap();
        Ok(Response::text("read"))
    };
    let routes =
        Router::new().post("/plain", handler.clone()).upload(Method::POST, "/", 1 << 20, handler);
    let client = Client::new(routes).unwrap();
    ["POST /", "POST /plain"].map(|line| {
        assert_eq!(text(&send(&client, line, &[MULTIPART], multipart(parts))), "read");
        forms.recv().unwrap()
    })
}

fn content(file: &FormFile) -> String {
    io::read_to_string(file.reader()).unwrap()
}

#[derive(Deserialize)]
struct Album {
    photo: Option<FormFile>,
    #[serde(default, alias = "page[]")]
    page: Vec<FormFile>,
}

#[test]
fn each_file_of_a_form_keeps_its_own_name_type_and_content() {
    let long = "0123456789".repeat(10_000);
    for Album { photo, page } in read(&[
        (b"name=\"page[]\"; filename=\"../1.txt\"", long.as_bytes()),
        PHOTO,
        (b"name=unknown; filename=skipped.txt", b"skipped"),
        (b"name=\"page[]\"; filename=empty.txt", b""),
        (b"name=\"page[]\"; filename=3.txt", b"last"),
    ]) {
        let photo = photo.unwrap();
        assert_eq!((photo.content_type(), photo.size()), (Some("image/png"), 5));
        assert_eq!([content(&photo), content(&photo)], ["first", "first"]);
        let names = Vec::from_iter(page.iter().map(FormFile::file_name));
        assert_eq!(names, ["1.txt", "empty.txt", "3.txt"]);
        assert!(Vec::from_iter(page.iter().map(content)) == [&long, "", "last"]);
    }
}

#[test]
fn an_input_that_was_left_empty_gives_no_file() {
    let as_text: [Part; 2] = [(b"name=photo", b""), (b"name=page", b"")];
    for parts in [[NO_PHOTO, (b"name=page; filename=\"\"", b"")], as_text] {
        for Album { photo, page } in read(&parts) {
            assert!(photo.is_none() && page.is_empty());
        }
    }
}

#[test]
fn a_flattened_struct_gets_its_file_and_text_fields_get_none() {
    #[derive(Deserialize)]
    struct Outer {
        caption: String,
        #[serde(flatten)]
        album: Album,
        #[serde(flatten)]
        rest: BTreeMap<String, String>,
    }
    for outer in read::<Outer>(&[PHOTO, (b"name=other; filename=b", b"x"), CAPTION]) {
        assert_eq!([outer.caption, content(&outer.album.photo.unwrap())], ["Ducks", "first"]);
        assert!(outer.rest.is_empty(), "{:?}", outer.rest);
    }
    for fields in read::<BTreeMap<String, String>>(&[PHOTO, CAPTION]) {
        assert_eq!(Vec::from_iter(fields.keys()), ["caption"]);
    }
}

#[test]
fn the_closure_gets_the_files_that_the_struct_has_no_field_for() {
    let routes = Router::new().post("/", |req| {
        let mut streamed = String::new();
        let form: Photo = req.form_with_files(|file| {
            streamed += &io::read_to_string(file)?;
            Ok(())
        })?;
        Ok(Response::text(format!("{} {streamed}", content(&form.photo))))
    });
    let form = multipart(&[PHOTO, (b"name=other; filename=b", b"second"), CAPTION]);
    let reply = send(&Client::new(routes).unwrap(), "POST /", &[MULTIPART], form);
    assert_eq!(text(&reply), "first second");
}

#[test]
fn only_files_that_are_kept_count_against_the_body_limit() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Pages {
        #[serde(default)]
        page: Vec<FormFile>,
    }
    let routes = Router::new().body_limit(1000).upload(Method::POST, "/", 1 << 20, |req| {
        Ok(Response::text(req.form_as::<Pages>()?.page.len().to_string()))
    });
    let client = Client::new(routes).unwrap();
    let post = |part: Part| send(&client, "POST /", &[MULTIPART], multipart(&[part; 1000]));
    assert_refused(&post((b"name=page; filename=a", b"")), 413, "too many files");
    assert_eq!(text(&post(PHOTO)), "0");
}

#[test]
#[cfg(target_os = "linux")]
fn a_forms_files_share_one_nameless_file_on_disk_until_the_last_is_dropped() {
    const PAGE: Part = (b"name=page; filename=a", &[b'x'; 1237]);
    // Other tests have files open too, so this form's are known by their size.
    let spools = || {
        use std::os::unix::fs::MetadataExt;
        let open = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let open = open.filter_map(|entry| fs::metadata(entry.path()).ok());
        open.filter(|file| file.len() == 1237 * 50 && file.nlink() == 0).count()
    };
    let [mut first, second] = read::<Album>(&[PAGE; 50]);
    assert_eq!(spools(), 2);
    let last = first.page.pop();
    drop((first, second));
    assert_eq!(spools(), 1);
    drop(last);
    assert_eq!(spools(), 0);
}
