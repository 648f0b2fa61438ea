"""A site's clock, which is its database's."""

from datetime import UTC, datetime, timedelta


def now():
    return datetime.now(UTC)


def in_days(days):
    return now() + timedelta(days=days)


def set_clock(site, ahead):
    """Restart the site with a clock that is ahead by this interval, such as `3 years`."""
    site.stop()
    [(database,)] = site.sql("SELECT current_database()")
    site.sql(f"ALTER DATABASE {database} SET search_path = public, pg_catalog")
    for name, kind in (("now", "STABLE"), ("clock_timestamp", "VOLATILE")):
        body = f"RETURN pg_catalog.{name}() + interval '{ahead}'"
        site.sql(f"CREATE OR REPLACE FUNCTION public.{name}() RETURNS timestamptz {kind} {body}")
    site.start()
