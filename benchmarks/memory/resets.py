"""The private memory of a process that runs many short MetaDrive episodes, each on a new map."""

import gymnasium
import psutil

EPISODES, STEPS = 400, 30


def main() -> None:
    with gymnasium.make("envs.metadrive:BirdEye-v0") as env:
        for episode in range(1, EPISODES + 1):
            env.reset(seed=episode)
            for _ in range(STEPS):
                if env.step([0.0, 1.0])[2]:
                    break
            if episode == 1 or episode % 50 == 0:
                print(
                    f"after episode {episode:>3}: {psutil.Process().memory_full_info().uss / 1e6:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
