//! Submits Python that counts the workspace's files, and prints what it says once a person has approved it.
//!
//! Set `BYLEAVE_URL` and `BYLEAVE_TOKEN`, then `cargo run -p byleave-client --example submit`.

use byleave_client::{Client, JobState, Submission};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::new(&std::env::var("BYLEAVE_URL")?, &std::env::var("BYLEAVE_TOKEN")?);
    let code = Submission::python("import os\nprint(len(os.listdir()), 'entries')")
        .intent("Count the files")
        .read_workspace();
    let job = client.submit(&code)?;
    eprintln!("job {} is waiting for approval", job.id);
    let job = client.follow(&job.id, &mut std::io::stdout())?;
    if job.state != JobState::Succeeded {
        return Err(format!(
            "the job ended as {:?}: {}",
            job.state,
            job.reason.unwrap_or_default()
        )
        .into());
    }
    Ok(())
}
