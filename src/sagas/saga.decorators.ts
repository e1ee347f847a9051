import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import type { MessageContract } from '../message/contract.js';
import type { QueueKey } from '../message/typed-keys.js';
import { defineClassHandlers } from '../nest/class-handlers.js';
import type { SagaContext } from './saga-context.js';
import { addStep, type MessageStep, setSaga, type StepMetadata } from './saga-definition.js';
import { sagaHandlers } from './saga-feature.js';
import type { SagaOptions } from './saga-options.js';

/** Returns the key of the saga that a message belongs to. A message for which it gives no string is parked. */
type KeyOf<Payload> = (payload: Payload, ctx: RabbitContext) => string | undefined;

// oxlint-disable-next-line no-explicit-any -- a method decorator cannot see the state's type
type AnySaga = SagaContext<any, any>;

/** A decorator that compiles only on a method that accepts these arguments. */
type StepDecorator<Arguments extends unknown[]> = <Method extends (...args: Arguments) => unknown>(
  target: object,
  method: string,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

/** The names of the methods that take a `SagaContext` whose state the schema's output does not fit. */
type StepsWithOtherState<Instance, State> = {
  [Name in keyof Instance]-?: Instance[Name] extends (first: infer First, second: infer Second) => unknown
    ? IfOtherState<First, State, Name> | IfOtherState<Second, State, Name>
    : never;
}[keyof Instance];

type IfOtherState<Argument, State, Name> = [Argument] extends [{ state: infer Own; setTimeout: unknown }]
  ? [State] extends [Own]
    ? never
    : Name
  : never;

/** A decorator that compiles only on a class whose steps agree with the schema about the state. */
type SagaDecorator<State> = <Instance extends object>(
  target: (abstract new (...args: never[]) => Instance) &
    ([StepsWithOtherState<Instance, State>] extends [never]
      ? unknown
      : { stateDoesNotFitSchemaIn: StepsWithOtherState<Instance, State> }),
) => void;

/**
 * Makes a provider a saga, which consumes this queue and is named after it. Each step is one database transaction, and
 * the steps of one key run one at a time over all instances. It needs `SagaModule` and `OutboxModule`.
 */
export function RabbitSaga<Input, State>(
  queue: QueueKey,
  options: SagaOptions<Input> & { readonly state: StandardSchemaV1<Input, State> },
): SagaDecorator<State> {
  return (target: Function): void => {
    setSaga(target.prototype as object, { queue, options });
    defineClassHandlers(target.prototype as object, sagaHandlers);
  };
}

/** The step that starts a saga, and sets its first state. A second start runs the contract's `@On`, or is ignored. */
export function StartedBy<Payload>(
  contract: MessageContract<unknown, Payload>,
  key: KeyOf<NoInfer<Payload>>,
): StepDecorator<[Payload, AnySaga]> {
  return step({ decorator: 'StartedBy', contract, key: key as MessageStep['key'] });
}

/** A step of an open saga. A message that comes before the start is retried, and then parked as `saga-not-found`. */
export function On<Payload>(
  contract: MessageContract<unknown, Payload>,
  key: KeyOf<NoInfer<Payload>>,
): StepDecorator<[Payload, AnySaga]> {
  return step({ decorator: 'On', contract, key: key as MessageStep['key'] });
}

/** The step for a message that comes after the saga has ended. Without one, such a message is ignored. */
export function AfterEnd<Payload>(
  contract: MessageContract<unknown, Payload>,
  key: KeyOf<NoInfer<Payload>>,
): StepDecorator<[Payload, AnySaga]> {
  return step({ decorator: 'AfterEnd', contract, key: key as MessageStep['key'] });
}

/** The step that runs when the timeout of this name is due, unless it was cleared or the saga has ended. */
export function OnTimeout(name: string): StepDecorator<[AnySaga]> {
  return step({ decorator: 'OnTimeout', name });
}

function step(metadata: StepMetadata): (target: object, method: string) => void {
  return (target, method): void => {
    if (typeof target === 'function' || typeof method === 'symbol')
      throw new TypeError(
        `The step ${String(method)} must be an instance method whose name is not a symbol.`,
      );
    addStep(target, method, metadata);
    // So that start-up also notices a class that has steps but no `@RabbitSaga`.
    defineClassHandlers(target, sagaHandlers);
  };
}
