//! Gathers the history that machines send, so that many reports share one call to the broker and one commit.

use byleave_core::history::Head;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call::TakeHistory;
use byleave_protocol::machine::{Batch, size_of};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};

/// Nobody waits for a receipt but a machine's background thread.
const GATHERING: Duration = Duration::from_millis(40);

/// In bytes, before the last batch.
const MAX_GATHERED: usize = 512 << 10;

pub(crate) struct Queued {
    token: String,
    batch: Batch,
    size: usize,
    reply: oneshot::Sender<Result<Head>>,
}

/// Its length is bounded by how many turns each person's machines have.
pub(crate) struct HistoryQueue(mpsc::UnboundedSender<Queued>);

impl HistoryQueue {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Queued>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Returns the machine's head once the batch is stored.
    pub async fn store(&self, token: String, batch: Batch) -> Result<Head> {
        let (reply, replied) = oneshot::channel();
        // If nothing takes it, its `reply` is dropped with it.
        let _ = self.0.send(Queued { token, size: size_of(&batch), batch, reply });
        replied
            .await
            .unwrap_or_else(|_| Err(Failure::new("the server is stopping").code(Code::Unavailable)))
    }
}

/// One commit at a time, so that history never takes the database's connections from answers.
pub(crate) async fn work_off<Taken: Future<Output = Result<Vec<Result<Head>>>>>(
    mut queue: mpsc::UnboundedReceiver<Queued>,
    take: impl Fn(TakeHistory) -> Taken,
) {
    while let Some(first) = queue.recv().await {
        if queue.is_empty() {
            tokio::time::sleep(GATHERING).await;
        }
        let (mut size, mut gathered) = (first.size, vec![first]);
        while size < MAX_GATHERED
            && let Ok(next) = queue.try_recv()
        {
            size += next.size;
            gathered.push(next);
        }
        let (batches, replies): (_, Vec<_>) =
            gathered.into_iter().map(|it| ((it.token, it.batch), it.reply)).unzip();
        let heads = take(TakeHistory { batches }).await;
        let heads = heads.unwrap_or_else(|failure| vec![Err(failure); replies.len()]);
        for (reply, head) in replies.into_iter().zip(heads) {
            // Its machine may have given up.
            let _ = reply.send(head);
        }
    }
}
