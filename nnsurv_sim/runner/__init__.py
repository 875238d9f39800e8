"""From a study to stored fits: the plan, fit requests, batches and worker pools."""
