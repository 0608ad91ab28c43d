/* A library that launches as it is opened, by way of client.c. */
void from_initialiser(void);

__attribute__((constructor)) static void start(void) { from_initialiser(); }
