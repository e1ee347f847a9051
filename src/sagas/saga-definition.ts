import { MetadataScanner } from '@nestjs/core';
import type { RabbitContext } from '../consuming/handlers/rabbit-context.js';
import { isContract, type MessageContract } from '../message/contract.js';
import { describeAddress, quote } from '../message/message.js';
import { RabbitError } from '../util/errors.js';
import { isStorableText, MAX_NAME_BYTES, textRule } from './read/limits.js';
import { parseSagaOptions, type SagaSettings } from './saga-options.js';

const SAGA = 'nestjs-warren:saga';
const STEPS = 'nestjs-warren:saga-steps';

interface SagaMetadata {
  readonly queue: string;
  readonly options: unknown;
}

export interface MessageStep {
  readonly decorator: 'StartedBy' | 'On' | 'AfterEnd';
  readonly contract: MessageContract;
  readonly key: (payload: unknown, ctx: RabbitContext) => unknown;
}

export type StepMetadata = MessageStep | { readonly decorator: 'OnTimeout'; readonly name: string };

/** The steps of one contract. Which of them runs depends on whether the saga is new, open or ended. */
export type ContractSteps = Partial<
  Record<MessageStep['decorator'], MessageStep & { readonly method: string }>
>;

/** A saga class, as its decorators describe it. */
export interface SagaDefinition extends SagaSettings {
  readonly className: string;
  /** The key of the saga's queue. */
  readonly name: string;
  readonly contracts: ReadonlyMap<MessageContract, ContractSteps>;
  /** The method for each timeout's name. */
  readonly timeouts: ReadonlyMap<string, string>;
}

export function setSaga(prototype: object, metadata: SagaMetadata): void {
  Reflect.defineMetadata(SAGA, metadata, prototype);
}

export function isSagaClass(type: unknown): type is Function {
  return typeof type === 'function' && Reflect.hasMetadata(SAGA, Object(type.prototype) as object);
}

export function addStep(prototype: object, method: string, step: StepMetadata): void {
  const others = (Reflect.getOwnMetadata(STEPS, prototype, method) as StepMetadata[] | undefined) ?? [];
  Reflect.defineMetadata(STEPS, [step, ...others], prototype, method);
}

/** Reads a class's decorators. Throws one `INVALID_CONFIG` error that lists its mistakes. */
export function readDefinition(prototype: object): SagaDefinition {
  const className = prototype.constructor.name;
  const saga = Reflect.getMetadata(SAGA, prototype) as SagaMetadata | undefined;
  if (!saga)
    throw invalidSaga(className, 'it has saga steps. Add @RabbitSaga(queue, { state }) to the class');
  const contracts = new Map<MessageContract, ContractSteps>();
  const timeouts = new Map<string, string>();

  /** Returns what is wrong with the step, if anything. */
  const add = (method: string, step: StepMetadata): string | undefined => {
    const twice = (other: string, what: string): string =>
      `${other} and ${method} are both @${step.decorator} for ${what}. Merge them into one step`;
    if (step.decorator === 'OnTimeout') {
      if (!isStorableText(step.name, MAX_NAME_BYTES))
        return `the name in @OnTimeout of ${method} must be ${textRule(MAX_NAME_BYTES)}`;
      const other = timeouts.get(step.name);
      return other ? twice(other, quote(step.name)) : void timeouts.set(step.name, method);
    }
    if (!isContract(step.contract) || typeof step.key !== 'function')
      return `@${step.decorator} of ${method} needs a contract from defineMessage, and a function that returns the key`;
    const steps = contracts.get(step.contract);
    const other = steps?.[step.decorator]?.method;
    if (other) return twice(other, `the messages to ${describeAddress(step.contract)}`);
    return void contracts.set(step.contract, { ...steps, [step.decorator]: { ...step, method } });
  };

  const problems = new MetadataScanner().getAllMethodNames(prototype).flatMap((method) => {
    const steps = (Reflect.getMetadata(STEPS, prototype, method) as StepMetadata[] | undefined) ?? [];
    return steps.flatMap((step) => add(method, step) ?? []);
  });
  if (problems.length === 0 && ![...contracts.values()].some((steps) => steps.StartedBy))
    problems.push('nothing starts this saga. Add @StartedBy(contract, key) to a method');
  if (!isStorableText(saga.queue, MAX_NAME_BYTES))
    problems.push(`the key of its queue must be ${textRule(MAX_NAME_BYTES)}`);
  if (problems.length > 0) throw invalidSaga(className, ...problems);
  return { ...parseSagaOptions(className, saga.options), className, name: saga.queue, contracts, timeouts };
}

export function invalidSaga(className: string, ...problems: string[]): RabbitError {
  return new RabbitError('INVALID_CONFIG', problems.map((problem) => `${className}: ${problem}.`).join('\n'));
}
