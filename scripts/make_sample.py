"""Make the sample that `shortlist detect` runs when it is given no file.

It is the raw output of facebook/detr-resnet-50 (Apache-2.0) on scikit-image's photo of a coffee cup (CC0, by Rachel
Michetti). DETR sees the photo at three sizes, plain and mirrored, so each object has six boxes for NMS to merge.

    pip install torch torchvision transformers timm scikit-image
    python scripts/make_sample.py
"""

from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModelForObjectDetection

MODEL = "facebook/detr-resnet-50"
SHORTEST_EDGES = (480, 640, 800)
FOLDER = Path(__file__).parent.parent / "src" / "shortlist" / "cli" / "sample"


@torch.inference_mode()
def main():
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = AutoModelForObjectDetection.from_pretrained(MODEL)
    photo = Image.fromarray(skimage.data.coffee())
    logits, boxes = [], []
    for edge in SHORTEST_EDGES:
        for mirrored in (False, True):
            view = ImageOps.mirror(photo) if mirrored else photo
            output = model(**processor(view, size={"shortest_edge": edge, "longest_edge": 1333}, return_tensors="pt"))
            if mirrored:
                output.pred_boxes[..., 0] = 1 - output.pred_boxes[..., 0]
            logits.append(output.logits[0].numpy())
            boxes.append(output.pred_boxes[0].numpy())
    np.savez_compressed(FOLDER / "coffee.npz", logits=np.concatenate(logits), boxes=np.concatenate(boxes))
    photo.save(FOLDER / "coffee.jpg", quality=85)
    names = [model.config.id2label[label] for label in range(model.config.num_labels)]
    (FOLDER / "labels.txt").write_text("\n".join(names) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
