/* Makes an Arduino a device for `pwlnn record`, `pwlnn run` and `run.py control`. docs/serial.md has the protocol.
 *
 * As it stands it drives PWM on pin 9 in percent, and reads A0 in volts. Change the first section for your plant.
 * If commands stop or the sketch stalls, a watchdog sets the actuators to their safe values.
 */

// ---- Your plant ----

// The actuators, a space, then the sensors. Commas separate names, and units go in brackets.
#define SIGNALS "drive[%] sensor[V]"
const int ACTUATORS = 1, SENSORS = 1;

// What the hardware can take, and its value from power-up until the first command.
const float LOWEST[ACTUATORS] = {0}, HIGHEST[ACTUATORS] = {100}, AT_START[ACTUATORS] = {0};

void writeActuator(int /* which */, float value) { analogWrite(9, (int)(2.55f * value + 0.5f)); }

// Return NAN when there is no fresh reading. Do not wait here: the host needs its answer within a period.
float readSensor(int /* which */) { return (float)analogRead(A0) * (5.0f / 1023.0f); }

// ---- The protocol ----

float applied[ACTUATORS], safe[ACTUATORS];
volatile bool armed, alive, stalled;
unsigned long watchdogMillis, lastCommand;
char line[32 + 16 * ACTUATORS];
size_t length;

// CRC-16/CCITT-FALSE, which starts from 0xFFFF.
uint16_t addToCrc(uint16_t crc, uint8_t character) {
  crc ^= (uint16_t)character << 8;
  for (int i = 0; i < 8; i++) crc = crc & 0x8000 ? (crc << 1) ^ 0x1021 : crc << 1;
  return crc;
}

// Prints a line to the serial port, and ends it with its CRC.
class Reply : public Print {
 public:
  size_t write(uint8_t character) {
    crc = addToCrc(crc, character);
    return Serial.write(character);
  }

  void add(float value) {
    int decimals = 6;  // for seven significant digits
    const float size = value < 0.0f ? -value : value;
    for (float limit = 10.0f; size >= limit && decimals > 0; limit *= 10.0f) decimals--;
    for (float limit = 1.0f; size > 0.0f && size < limit && decimals < 15; limit /= 10.0f) decimals++;
    print(' ');
    print((double)value, decimals);
  }

  void end() {
    Serial.write('*');
    for (int shift = 12; shift >= 0; shift -= 4) Serial.write("0123456789ABCDEF"[(crc >> shift) & 15]);
    Serial.println();
  }

 private:
  uint16_t crc = 0xFFFF;
};

// NaN leaves an actuator as it is.
void apply(const float *values) {
  for (int i = 0; i < ACTUATORS; i++) {
    if (isnan(values[i])) continue;
    applied[i] = values[i] < LOWEST[i] ? LOWEST[i] : values[i] > HIGHEST[i] ? HIGHEST[i] : values[i];
    writeActuator(i, applied[i]);
  }
}

// On an AVR, the watchdog timer catches a loop() that has stalled, as on a stuck I2C bus.
#ifdef WDTCSR
ISR(WDT_vect) {
  if (!alive && armed && !stalled) {
    stalled = true;
    interrupts();  // writeActuator may need them.
    apply(safe);
  }
  alive = false;
  WDTCSR |= _BV(WDIE);  // The chip keeps this bit, but simavr 1.6 clears it.
}

void watchForStalls() {
  noInterrupts();
  MCUSR = 0;
  WDTCSR = _BV(WDCE) | _BV(WDE);
  WDTCSR = _BV(WDIE) | _BV(WDP2) | _BV(WDP1) | _BV(WDP0);  // An interrupt every 2 s, and no reset.
  interrupts();
}
#else
void watchForStalls() {}
#endif

// Whether `text` is one number for each actuator.
bool parseValues(char *text, float *values) {
  for (int i = 0; i < ACTUATORS; i++) {
    char *start = text;
    values[i] = (float)strtod(start, &text);
    if (text == start) return false;
  }
  return *text == '\0';
}

// Whether the line has the right CRC, which this removes.
bool intact() {
  char *star = strrchr(line, '*'), *end;
  if (!star) return false;
  *star = '\0';
  uint16_t crc = 0xFFFF;
  for (char *c = line; *c; c++) crc = addToCrc(crc, *c);
  return strtoul(star + 1, &end, 16) == crc && end == star + 5;
}

void obey() {
  Reply reply;
  float values[ACTUATORS];
  if (strcmp(line, "VER") == 0) {
    reply.print(F("pwlnn 1 " SIGNALS));
    reply.end();
  } else if (!intact()) {
    return;
  } else if (strncmp(line, "GET ", 4) == 0) {
    reply.print(line + 4);
    reply.print(armed ? " 1" : " 0");
    for (int i = 0; i < ACTUATORS; i++) reply.add(applied[i]);
    for (int i = 0; i < SENSORS; i++) reply.add(readSensor(i));
    reply.end();
  } else if (strncmp(line, "ARM ", 4) == 0) {
    char *rest;
    const unsigned long wait = strtoul(line + 4, &rest, 10);
    if (wait == 0 || !parseValues(rest, values)) return;
    // A host that died may have left on an actuator that the new one does not drive.
    for (int i = 0; i < ACTUATORS; i++)
      if (!isnan(values[i])) safe[i] = NAN;
    if (armed) apply(safe);
    memcpy(safe, values, sizeof safe);
    watchdogMillis = wait;
    lastCommand = millis();
    armed = true;
  } else if (strncmp(line, "SET ", 4) == 0 && armed && parseValues(line + 4, values)) {
    apply(values);
    lastCommand = millis();
  }
}

void setup() {
  apply(AT_START);
  Serial.begin(115200);
  watchForStalls();
}

void loop() {
  alive = true;
  if (armed && (stalled || millis() - lastCommand > watchdogMillis)) {
    armed = stalled = false;
    apply(safe);
  }
  const int character = Serial.read();
  if (character == '\n') {
    line[length] = '\0';
    length = 0;
    obey();
  } else if (character > 0 && character != '\r' && length < sizeof line - 1) {
    line[length++] = (char)character;
  }
}
