"""Commands that work on a site's database and store directly, whether or not the site is running."""
