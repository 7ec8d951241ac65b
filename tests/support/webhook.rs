//! An HTTP endpoint on loopback that answers as a test tells it to, and remembers what it was sent.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};

#[derive(Clone)]
pub struct Post {
    pub headers: HeaderMap,
    pub body: String,
    pub status: u16,
}

impl Post {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

pub struct Endpoint {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Endpoint {
    /// `answer` gives the status and the body.
    pub fn start(answer: impl Fn(&Post) -> (u16, String) + Clone + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, posts) =
            (format!("http://{}/in", listener.local_addr().unwrap()), Arc::<Mutex<Vec<Post>>>::default());
        let seen = Arc::clone(&posts);
        let routes = axum::Router::new().fallback(async move |headers, body| {
            let post = Post { headers, body, status: 0 };
            let (status, reply) = answer(&post);
            seen.lock().unwrap().push(Post { status, ..post });
            (StatusCode::from_u16(status).unwrap(), reply)
        });
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, posts, _runtime: runtime }
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }

    /// The bodies that were answered with 200, joined.
    pub fn taken(&self) -> String {
        self.posts().into_iter().filter(|post| post.status == 200).map(|post| post.body).collect()
    }
}
