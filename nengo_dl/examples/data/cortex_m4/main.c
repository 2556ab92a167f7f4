/*
 * Classifies each image in the file "images", and prints its label.
 *
 * It takes a model.c with an input node "image" and a probe "scores". The file holds
 * floats. On a board with no debugger, read your sensor in its place.
 */
#include <stdio.h>

#include "model.h"

#ifndef STEPS
#define STEPS 30
#endif

static model_state state;
static float image[MODEL_IN_IMAGE_SIZE];

static int classify(void)
{
    float scores[MODEL_OUT_SCORES_SIZE], sums[MODEL_OUT_SCORES_SIZE] = {0};
    int best = 0;
    model_reset(&state);
    for (int step = 0; step < STEPS; step++) {
        model_step(&state, image, scores);
        for (int i = 0; i < MODEL_OUT_SCORES_SIZE; i++) sums[i] += scores[i];
    }
    for (int i = 1; i < MODEL_OUT_SCORES_SIZE; i++)
        if (sums[i] > sums[best]) best = i;
    return best;
}

int main(void)
{
    FILE *file = fopen("images", "rb");
    if (!file) {
        puts("There is no file \"images\".");
        return 1;
    }
    while (fread(image, sizeof image, 1, file) == 1) printf("%d\n", classify());
    return fclose(file);
}
