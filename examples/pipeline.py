"""Run the full pipeline on the example articles: python examples/pipeline.py"""

from pathlib import Path

import sumtool


def main(steps: int = 30) -> None:
    topics = list(sumtool.make_topics(Path(__file__).with_name("news.jsonl")))
    run = sumtool.irl(topics, out="runs/example", max_steps=steps)
    print("Learned reward weights:", run.line()["reward_weights"])

    extractive = list(sumtool.decode(run, extractive="first-mention"))
    abstractive = list(sumtool.decode(run, beams=4))
    for line in sumtool.score([extractive, abstractive], metrics="rouge"):
        print(f"{line['system']}: ROUGE-L {line['rougeL']:.1f}")
    Path("runs/example.html").write_text(sumtool.report([run, extractive, abstractive]), "utf-8")


if __name__ == "__main__":
    main()
