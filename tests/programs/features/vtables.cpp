/* One kernel constructs objects in device memory, and the next calls their virtual functions. */
#include <new>
#include <stdio.h>

#pragma omp begin declare target
struct Shape {
    int side;
    explicit Shape(int side) : side(side) {}
    virtual int area() const = 0;
};

struct Square : Shape {
    using Shape::Shape;
    int area() const override { return side * side; }
};

struct Triangle : Shape {
    using Shape::Shape;
    int area() const override { return side * side / 2; }
};
#pragma omp end declare target

int main() {
    alignas(Shape) char storage[2][sizeof(Shape)] = {};
    Shape *shapes[2] = {};
    int areas[2] = {};

#pragma omp target data map(to: storage, shapes)
    {
#pragma omp target
        {
            shapes[0] = new (storage[0]) Square(5);
            shapes[1] = new (storage[1]) Triangle(6);
        }

#pragma omp target map(areas)
        for (int i = 0; i < 2; i++)
            areas[i] = shapes[i]->area();
    }

    printf("%d %d\n", areas[0], areas[1]);
}
