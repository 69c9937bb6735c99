"""`jobs`: the background queue."""

import argparse
import dataclasses

from workbench.cli._common import Commands, add_command, print_json
from workbench.core.outside_text import printable


def register(commands: Commands) -> None:
    parser = add_command(commands, "jobs", _jobs, "List background jobs, or stop one.")
    parser.add_argument("--cancel", metavar="ID", help="cancel this job")
    parser.add_argument("--release", action="store_true", help="unload the engines that are warm")


def _jobs(args: argparse.Namespace) -> None:
    from workbench.api import jobs

    if args.cancel:
        jobs.cancel(args.cancel)
    if args.release:
        jobs.release()
    listed = jobs.list_jobs()
    if args.json:
        print_json([dataclasses.asdict(job) for job in listed])
        return
    for job in listed:
        print(printable(f"{job.job_id}  {job.label}  [{job.status_line}] {job.error or ''}"))
    if any(job.resumable and job.has_kept_work for job in listed):
        print("To go on with a comparison that stopped: kv-workbench resume JOB")
    if not listed:
        print("No jobs yet.")
