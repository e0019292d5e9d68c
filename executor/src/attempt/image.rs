//! Which digest of its image an attempt runs in.

use std::sync::Arc;

use belfry_common::image::ImageName;
use belfry_common::proto::{ImageSource, Launch, Reason, ReasonCode, Report};

use super::stop_signals::unless_interrupted;
use super::{Order, Runner, launch_failure};
use crate::images::{Image, Source};

impl Runner {
    /// That of its run. If the run has none yet, it offers its warm worker's, or else asks the registry.
    pub(super) async fn choose_digest(
        &self,
        order: &mut Order<impl Fn(Report)>,
        of_worker: Option<String>,
    ) -> Result<Option<String>, Report> {
        let Order { launch, log, stop_signals, run_image, on_progress, .. } = order;
        let Some(image) = &launch.image else { return Ok(None) };
        let choose = async {
            self.sandboxes.runtime().map_err(launch_failure)?;
            let own = match (&image.digest, of_worker) {
                (Some(digest), _) => return Ok(digest.clone()),
                (None, Some(digest)) => digest,
                (None, None) => {
                    let resolved =
                        self.images.resolve(&source_of(launch, image)?, launch.assignment().run_id).await;
                    let resolved = resolved.map_err(|error| pull_failure(image, error))?;
                    if let Some(problem) = resolved.registry_problem {
                        let _ = log.append(
                            format!(
                                "belfry: using the agent's last copy of {}: {problem}\n",
                                image.reference
                            )
                            .as_bytes(),
                        );
                    }
                    resolved.digest
                }
            };
            if !image.needs_agreement {
                return Ok(own);
            }
            on_progress(Report {
                attempt_id: launch.attempt_id,
                image_digest: Some(own),
                ..Default::default()
            });
            run_image.await.map_err(|gone| launch_failure(gone.into()))
        };
        unless_interrupted(launch, stop_signals, choose).await.map(Some)
    }

    pub(super) async fn pull(
        &self,
        launch: &Launch,
        digest: Option<&str>,
    ) -> Result<Option<Arc<Image>>, Reason> {
        let Some((image, digest)) = launch.image.as_ref().zip(digest) else { return Ok(None) };
        self.images
            .get(&source_of(launch, image)?, digest)
            .await
            .map(Some)
            .map_err(|error| pull_failure(image, error))
    }
}

fn source_of(launch: &Launch, image: &ImageSource) -> Result<Source, Reason> {
    let name = ImageName::parse(&image.reference).map_err(|invalid| pull_failure(image, invalid.into()))?;
    Ok(Source { name, login: launch.image_login.clone() })
}

fn pull_failure(image: &ImageSource, error: anyhow::Error) -> Reason {
    ReasonCode::FetchFailed.because(format!("could not pull image '{}': {error:#}", image.reference))
}
