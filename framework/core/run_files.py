"""The names of the files in a run folder, which docs/run-folder.md describes."""

WhichPolicy = str  # 'last', 'best', or the path of a checkpoint or a policy file

CHECKPOINT_FOLDER = "checkpoints"
CONFIG_FILE = "config.gin"
HEALTH_FILE = "health.jsonl"
LOCK_FILE = ".lock"
LOG_FILE = "train.log"
METRICS_FILE = "metrics.jsonl"
POLICY_FILES = {"last": "policy.pt", "best": "best_policy.pt"}
RUN_FILE = "run.json"
SCORECARD_FILE = "scorecard.json"
STAGE_FOLDERS = {"teacher": "teacher", "initial_policy": "initial"}  # by the setting that names the conf
TEACHER_FILE = "teacher.pt"
TRIAL_FILE = "trial.json"
TRIALS_FOLDER = ".trials"  # in a sweep's folder: the confs and errors of its trials

ORIGINAL_SIMULATOR = "the original"  # as a scorecard names it
